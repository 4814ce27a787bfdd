"""Puts together the jobs that are spread over several objects, such as a JobSet and its child Jobs."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from admission.cluster.resources import Resource
from admission.kinds.base import Part
from admission.kinds.registry import KINDS
from admission.model.jobs import Job
from admission.model.keys import JobKey, Key

MOST_REMEMBERED = 4096


class Assembly:
    """A job of a thousand parts changes with each, so it is put together only when it is asked for."""

    def __init__(self) -> None:
        self._jobs: dict[JobKey, Job] = {}  # as their own objects have them
        self._parts: dict[JobKey, dict[tuple[Resource, str], Any]] = {}
        self._job_of: dict[tuple[Resource, Key], JobKey] = {}
        self._changed: dict[JobKey, None] = {}
        self._last: OrderedDict[JobKey, Job] = OrderedDict()  # of those that have no object of their own

    def job(self, key: JobKey) -> Job | None:
        return self._jobs.get(key)

    def put_job(self, key: JobKey, job: Job | None) -> None:
        self._changed[key] = None
        if job:
            self._jobs[key] = job
        else:
            self._jobs.pop(key, None)

    def put_part(self, resource: Resource, key: Key, part: Part | None) -> bool:
        """Returns whether that changes anything."""
        before, name = None, (resource, key[1])
        if job := self._job_of.pop((resource, key), None):
            before = Part(job, self._parts[job].pop(name))
            if not self._parts[job]:
                del self._parts[job]
        if part:
            self._job_of[resource, key] = part.job
            self._parts.setdefault(part.job, {})[name] = part.content
        if part != before:
            self._changed.update(dict.fromkeys(each.job for each in (before, part) if each))
        return part != before

    def take_changed(self) -> Iterator[tuple[JobKey, Job | None]]:
        while self._changed:
            key, _ = self._changed.popitem()
            own = self._jobs.get(key) or self._last.get(key)
            job = KINDS[key.kind].assemble(key, own, self._parts.get(key, {}))
            if job and job.pods_first:
                self._last[key] = job
                self._last.move_to_end(key)
                if len(self._last) > MOST_REMEMBERED:
                    self._last.popitem(last=False)
            yield key, job
