"""Kueue's objects as last seen. Only the watches fill it, so it never shows what was merely meant."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from admission.capacity.kueue.setup import Setup, parse_cluster_queue, parse_flavor, parse_local_queue
from admission.capacity.kueue.workloads import Workload, parse_workload
from admission.cluster import resources
from admission.cluster.api import Api
from admission.cluster.resources import Resource
from admission.cluster.watch import Watch
from admission.model.keys import JobKey, Json, Key

_T = TypeVar("_T")


class Mirror:
    def __init__(self, api: Api, on_change: Callable[[Iterable[JobKey]], None]) -> None:
        """`on_change` is given the jobs that a change bears on."""
        self.setup = Setup()
        self.workloads: dict[JobKey, dict[str, Workload]] = {}  # by job, then name
        self._jobs: dict[Key, JobKey] = {}  # by Workload
        self._api, self._on_change = api, on_change
        self.watches = [
            self._watch(resources.WORKLOADS, self._put_workload),
            self._table(resources.LOCAL_QUEUES, self.setup.local_queues, parse_local_queue),
            self._table(resources.CLUSTER_QUEUES, self.setup.cluster_queues, parse_cluster_queue),
            self._table(resources.RESOURCE_FLAVORS, self.setup.flavors, parse_flavor),
        ]

    @property
    def current(self) -> bool:
        return all(watch.fresh for watch in self.watches)

    @property
    def installed(self) -> bool:
        return all(watch.available for watch in self.watches)

    def _watch(self, resource: Resource, put: Callable[[Key, Json | None], None]) -> Watch:
        return Watch(
            self._api,
            resource,
            on_put=lambda item: put((item["metadata"].get("namespace", ""), item["metadata"]["name"]), item),
            on_delete=lambda namespace, name: put((namespace, name), None),
            optional=True,
        )

    def _table(self, resource: Resource, table: dict[Key, _T], parse: Callable[[Json], _T]) -> Watch:
        def put(key: Key, item: Json | None) -> None:
            before = table.pop(key, None)
            if item:
                table[key] = parse(item)
            if table.get(key) != before:
                self._on_change(self.workloads if resource is resources.RESOURCE_FLAVORS else ())

        return self._watch(resource, put)

    def _put_workload(self, key: Key, item: Json | None) -> None:
        jobs = set()
        if job := self._jobs.pop(key, None):
            jobs.add(job)
            del self.workloads[job][key[1]]
            if not self.workloads[job]:
                del self.workloads[job]
        if item and (workload := parse_workload(item)):
            jobs.add(workload.job)
            self._jobs[key] = workload.job
            self.workloads.setdefault(workload.job, {})[workload.name] = workload
        if jobs:
            self._on_change(jobs)
