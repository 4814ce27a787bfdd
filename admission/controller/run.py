"""The one loop: observe, plan, write. Every replica observes; the one that holds the Lease does the rest."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from prometheus_client import REGISTRY

from admission.accounting.ledger import Ledger
from admission.capacity.autoscaler.provisioner import Provisioner
from admission.capacity.kueue.bridge import Bridge
from admission.cluster.api import Api
from admission.cluster.lease import Lease
from admission.cluster.resources import FOR_DEVICES
from admission.controller.collector import freeze_what_lasts
from admission.controller.complaints import hear_complaints
from admission.controller.dry_runs import DryRunner
from admission.controller.observer import Observer
from admission.controller.recorder import EVERY, Recorder
from admission.controller.reporting import metrics
from admission.controller.reporting.conditions import Conditions
from admission.controller.reporting.estimates import Estimator
from admission.controller.reporting.events import Announcer
from admission.controller.reporting.gauges import Gauges
from admission.controller.reporting.positions import Positions
from admission.controller.reporting.reasons import Reporter
from admission.controller.waiting import wait_until
from admission.controller.writer import Writer
from admission.planner.faults import PlanningFault
from admission.planner.plan import plan
from admission.planner.view import View

log = logging.getLogger(__name__)

POLL = 0.1  # while waiting for the watches to be current
STANDBY_CATCH_UP = 5.0
STANDBY_MEMORY = 600.0  # of usage, for it to record if it comes to lead
OBSERVING_PAUSE = 1.0
USAGE_DAYS = 90
PAUSE_AFTER_FAULT = 1.0  # lets the writes that were cut short land


class Controller:
    def __init__(
        self,
        api: Api,
        lease_seconds: int,
        usage_days: int = USAGE_DAYS,
        observe: bool = False,
        workloads: bool = False,
    ) -> None:
        """With `observe` it plans nothing, and writes only usage records and the policies' status."""
        self.api, self.view, self._observe = api, View(dry_runs=not observe), observe
        self.ledger, self._usage_days = Ledger(self.view, time.time()), usage_days
        self._recorder: Recorder | None = None
        self.observer = Observer(self.view, self.ledger, workloads=observe or workloads)
        self.watches = [feed.watch(api, self._note_event) for feed in self.observer.feeds]
        self.announcer = Announcer(api)
        self.lease = Lease(api, self._on_leadership, lease_seconds)
        self.gauges = Gauges(self.view, self.watches, lambda: self.lease.held, observe)
        api.guard = self.lease.check
        self._due = asyncio.Event()
        self._term_changed = asyncio.Event()

    def _note_event(self) -> None:
        if self.view.changed:
            self._due.set()

    def _on_leadership(self, held: bool) -> None:
        self._term_changed.set()

    def unready(self) -> str | None:
        stale = dict.fromkeys(watch.resource.plural for watch in self.watches if not watch.fresh)
        return f"the view of {', '.join(stale)} is not current" if stale else None

    def unhealthy(self) -> str | None:
        return None if self.lease.healthy else "the leader election has stopped"

    async def run(self) -> None:
        freeze_what_lasts()
        REGISTRY.register(self.gauges)
        try:
            async with asyncio.TaskGroup() as tasks:
                for watch in self.watches:
                    tasks.create_task(watch.run())
                while not all(watch.synced for watch in self.watches):
                    await asyncio.sleep(POLL)
                tasks.create_task(self.lease.run())
                await self._take_turns()
        finally:
            REGISTRY.unregister(self.gauges)
            await asyncio.gather(self.announcer.flush(1.0), self._record_the_rest())
            await self.lease.release()

    async def _record_the_rest(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                if self._recorder and self.lease.held and not self.unready():
                    await self._recorder.record()

    async def _keep_records(self, recorder: Recorder) -> None:
        """It begins soon: only this replica may still know what the last leader had not written."""
        await asyncio.sleep(1)
        while True:
            await self._until_current()
            await recorder.record()
            await asyncio.sleep(EVERY)

    async def _until_current(self) -> None:
        while self.unready():
            await asyncio.sleep(POLL)

    async def _take_turns(self) -> None:
        while True:
            self._term_changed.clear()
            async with asyncio.TaskGroup() as term:
                role = term.create_task(
                    self._despite_faults(self._lead if self.lease.held else self._stand_by)
                )
                await self._term_changed.wait()
                role.cancel()

    async def _despite_faults(self, role: Callable[[], Awaitable[None]]) -> None:
        """Exiting would not help: the other replica would meet the same object, and the same bug."""
        while True:
            try:
                return await role()
            except Exception as error:
                first = error
                while isinstance(first, ExceptionGroup):
                    first = first.exceptions[0]
                subject = first.subject if isinstance(first, PlanningFault) else None
                log.exception("fault", extra={"fields": {"set_aside": str(first) if subject else None}})
                metrics.FAULTS.inc()
                self.view.recover(subject, time.time())
                await asyncio.sleep(PAUSE_AFTER_FAULT)

    async def _catch_up(self) -> None:
        self._complete_view()
        while not self.view.sync(time.time(), bounded=True):
            await asyncio.sleep(0)
        self.ledger.settle()

    def _complete_view(self) -> None:
        self.observer.assemble()
        self.view.put_devices_served(
            all(each.available for each in self.watches if each.resource in FOR_DEVICES)
        )

    async def _stand_by(self) -> None:
        self.view.forget_plans()
        self._recorder = None
        while True:
            await self._catch_up()
            for _ in self.ledger.reconsider(time.time()):
                await asyncio.sleep(0)
            if time.time() > self.ledger.began_at + STANDBY_MEMORY:  # Until then it knows of older pods too.
                self.ledger.forget_before(time.time() - STANDBY_MEMORY)
            await asyncio.sleep(STANDBY_CATCH_UP)

    async def _lead(self) -> None:
        # All that the last leader wrote must be in the view before anything is decided.
        await asyncio.gather(self._catch_up(), *(watch.catch_up() for watch in self.watches))
        self._complete_view()
        self.view.forget_plans()
        self.observer.recall()
        self._recorder = Recorder(self.api, self.view, self.ledger, self._usage_days)
        conditions = Conditions(self.api, self.observer, self.announcer)
        await (self._only_record if self._observe else self._govern)(self._recorder, conditions)

    async def _only_record(self, recorder: Recorder, conditions: Conditions) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_records(recorder))
            tasks.create_task(conditions.run())
            while True:
                await self._until_current()
                self._due.clear()
                await self._catch_up()
                conditions.due.set()
                await asyncio.sleep(OBSERVING_PAUSE)
                await self._due.wait()

    async def _govern(self, recorder: Recorder, conditions: Conditions) -> None:
        writer = Writer(self.api, self.observer, self.announcer, self._due.set)
        reporter = Reporter(self.view, writer, self.announcer)
        estimator = Estimator(self.view, writer, self.announcer)
        positions = Positions(self.api, self.observer, self.announcer)
        provisioner = Provisioner(self.api, self.view, self.observer.node_marks, self._due.set)
        followers = (reporter, estimator, conditions, positions, provisioner)
        async with asyncio.TaskGroup() as tasks:
            kueue = Bridge(self.api, self.view, tasks, self._due.set)
            await kueue.begin()
            dry_runner = DryRunner(self.api, self.view, writer, tasks, self._due.set)
            for background in (self.announcer, dry_runner, *followers):
                tasks.create_task(background.run())
            tasks.create_task(self._keep_records(recorder))
            tasks.create_task(hear_complaints(self.api, self.view, self.announcer, self._due.set))
            while True:
                await self._until_current()
                self._due.clear()
                began, now = time.perf_counter(), time.time()
                self._complete_view()
                kueue.before_pass(now)
                decided = plan(self.view, now)
                kueue.after_pass(decided, now)
                self.ledger.settle()
                took = time.perf_counter() - began
                metrics.PLANNER_SECONDS.observe(took)
                for change in decided.changes:
                    tasks.create_task(writer.write(change))
                dry_runner.after_pass()
                for follower in followers:
                    follower.due.set()
                await asyncio.sleep(min(took, 1.0))  # Watches, writes and the Lease get half of the time.
                await wait_until(self._due, decided.wake_at)
