"""Keeps the requests and the nodes' annotations as the planner wants them.

Each round lists the requests afresh, so it needs no memory, and a new leader adopts or deletes what the last
one left. While nothing is wanted and nothing is left, it makes no requests at all.
"""

import asyncio
import logging
import socket
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial

from admission.capacity.autoscaler import decide, objects
from admission.capacity.autoscaler.decide import NodeFacts
from admission.capacity.autoscaler.marks import Marks, keeping, letting_go, marks_on
from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.resources import NODES, POD_TEMPLATES, PODS, PROVISIONING_REQUESTS, Resource
from admission.model import keys
from admission.model.autoscaling import Answer
from admission.model.errors import shortened
from admission.model.keys import Json
from admission.planner import queries
from admission.planner.queries import ScalingReport, WantedNodes
from admission.planner.view import View

log = logging.getLogger(__name__)

PAUSE = 1.0  # between rounds
CONCURRENT_WRITES = 8
MOST_PLACEHOLDERS = 100  # that are created for one request in one round
_KINDS = (PODS, PROVISIONING_REQUESTS, POD_TEMPLATES)

Found = dict[Resource, defaultdict[str, list[Json]]]  # by the identity of their request


class Provisioner:
    def __init__(self, api: Api, view: View, marks: dict[str, Marks], wake: Callable[[], None]) -> None:
        """`marks` is kept current by the nodes' watch."""
        self._api, self._view, self._marks, self._wake = api, view, marks, wake
        self._lanes = asyncio.Semaphore(CONCURRENT_WRITES)
        self._may_remain = True
        self._own_pod: Json | None = None
        self._last_error = ""
        self.due = asyncio.Event()

    async def run(self) -> None:
        while True:
            await self.due.wait()
            self.due.clear()
            try:
                await self._round()
            except ClusterError as error:
                self._complain(error)
                self.due.set()
            await asyncio.sleep(PAUSE)

    async def _round(self) -> None:
        if (report := queries.scaling(self._view)) is None:
            return
        await self._mark(report.kept, keeping)  # before the placeholders on them go
        if report.wanted or self._may_remain:
            self._may_remain = True
            self.due.set()
            found = {kind: await self._list(kind) for kind in _KINDS}
            if (report := queries.scaling(self._view)) is None:
                return
            remain = any(found.values())
            await self._mark(report.kept, keeping)
            await self._reconcile(report, found)
            self._may_remain = remain or bool(report.wanted)
        await self._mark(self._marks.keys() - report.kept, letting_go)

    async def _list(self, kind: Resource) -> defaultdict[str, list[Json]]:
        found = defaultdict[str, list[Json]](list)
        try:
            items = await self._api.list(kind, keys.NAMESPACE if kind is PODS else None, keys.NODE_REQUEST)
        except ApiError as error:
            if error.status not in (403, 404):  # Either way, none can have been created.
                raise
            items = []
        for item in items:
            found[item["metadata"]["labels"][keys.NODE_REQUEST]].append(item)
        return found

    async def _reconcile(self, report: ScalingReport, found: Found) -> None:
        """Deletions come first, so that no node is ever asked for twice."""
        creations: list[tuple[WantedNodes, Callable[[], Awaitable[None]]]] = []
        for wanted in report.wanted:
            name = objects.identity(wanted)
            if not wanted.autoscaling.provisioning_class:
                found[PODS][name], lacking = decide.placeholders(
                    wanted, found[PODS][name], partial(self._facts, report)
                )
                creations += [(wanted, partial(self._create_placeholder, wanted))] * min(
                    lacking, MOST_PLACEHOLDERS
                )
            elif request := decide.standing_request(wanted, found[PROVISIONING_REQUESTS][name]):
                self._answer(wanted, objects.answer_in(request, wanted))
                for own in (found[PROVISIONING_REQUESTS][name], found[POD_TEMPLATES][name]):
                    own[:] = [each for each in own if each["metadata"]["name"] != request["metadata"]["name"]]
            else:
                creations.append((wanted, partial(self._create_request, wanted)))
        for kind, groups in found.items():
            doomed = (
                e for group in groups.values() for e in group if "deletionTimestamp" not in e["metadata"]
            )
            await self._all(partial(self._delete, kind, each["metadata"]) for each in doomed)
        await self._all(partial(self._create, *each) for each in creations)

    def _facts(self, report: ScalingReport, name: str) -> NodeFacts:
        node = queries.node(self._view, name)
        return NodeFacts(
            name in report.kept, queries.has_gang_pods(self._view, name), node.created if node else None
        )

    def _answer(self, wanted: WantedNodes, answer: Answer | None) -> None:
        self._view.put_answer(wanted.job.key, answer)
        if self._view.changed:
            self._wake()

    def _complain(self, error: ClusterError) -> None:
        if str(error) != self._last_error:
            self._last_error = str(error)
            log.warning("cannot ask for or keep nodes", extra={"fields": {"error": str(error)}})

    # Writes.

    async def _all(self, writes: Iterable[Callable[[], Awaitable[None]]]) -> None:
        """One that is refused does not stop the others, and is made again in the next round."""

        async def make(write: Callable[[], Awaitable[None]]) -> None:
            try:
                async with self._lanes:
                    await write()
            except ClusterError as error:
                if not (isinstance(error, ApiError) and error.status in (404, 409)):
                    self._complain(error)
                    self.due.set()

        await asyncio.gather(*map(make, writes))

    async def _mark(self, nodes: Iterable[str], patch_for: Callable[[Marks], Json | None]) -> None:
        async def mark(name: str, patch: Json) -> None:
            if marks := marks_on(await self._api.patch(NODES, name, patch)):
                self._marks[name] = marks
            else:
                self._marks.pop(name, None)

        patches = [(name, patch_for(self._marks.get(name, {}))) for name in sorted(nodes)]
        await self._all(partial(mark, name, patch) for name, patch in patches if patch)

    async def _delete(self, kind: Resource, metadata: Json) -> None:
        await self._api.delete(kind, metadata["name"], metadata["namespace"], uid=metadata["uid"])

    async def _create(self, wanted: WantedNodes, create: Callable[[], Awaitable[None]]) -> None:
        """A refusal would be repeated, so the job gives up at once and says why."""
        try:
            await create()
        except ApiError as error:
            if error.status not in (400, 403, 404, 422):
                raise
            self._complain(error)
            why = shortened(error.message, 300)
            if error.status == 404 and wanted.autoscaling.provisioning_class:
                why = (
                    "there is no ProvisioningRequest CRD; install it, or remove the pool's provisioningClass"
                )
            self._answer(
                wanted, Answer(wanted.request[:2], f"Tidegate cannot ask for nodes: {why}", final=True)
            )

    async def _create_placeholder(self, wanted: WantedNodes) -> None:
        spec = await self._own_spec()
        pod = objects.placeholder(wanted, spec["containers"][0]["image"], spec.get("imagePullSecrets", []))
        await self._api.create(PODS, pod)

    async def _create_request(self, wanted: WantedNodes) -> None:
        present, spec = queries.pool_nodes(self._view, wanted.request.pool), await self._own_spec()
        template, request = objects.provisioning_request(wanted, present, spec["containers"][0]["image"])
        await self._api.create(POD_TEMPLATES, template)
        await self._api.create(PROVISIONING_REQUESTS, request)

    async def _own_spec(self) -> Json:
        """Placeholders run the controller's image, which the cluster is known to allow."""
        if self._own_pod is None:
            with suppress(ApiError):
                self._own_pod = await self._api.get(PODS, socket.gethostname(), keys.NAMESPACE)
        spec: Json = self._own_pod["spec"] if self._own_pod else {"containers": [{"image": "tidegate"}]}
        return spec
