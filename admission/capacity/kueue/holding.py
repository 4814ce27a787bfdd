"""What one job holds in Kueue, and so what the planner may give it. Pure.

It goes by the job as it is stored, and by its pods: quota never moves on a decision that could yet be lost.
"""

import math
from collections.abc import Iterable

from admission.capacity.kueue.setup import LEAVE_ALONE, Flavor, Setup
from admission.capacity.kueue.specs import base_for, base_name, digest_of, set_names
from admission.capacity.kueue.workloads import BASE, EXTRA, WORKER_SET, Workload
from admission.model.reservations import FlavorConstraints, QuotaReservation
from admission.model.selectors import from_labels
from admission.planner.queries import JobReport
from admission.planner.view import View

GATHER_FOR = 2.0  # Extras are admitted one by one. The job waits this long for the next, to grow only once.
ANSWER_PATIENCE = 5.0  # how long a job's status waits for Kueue's first word


class Holding:
    def __init__(
        self,
        view: View,
        report: JobReport,
        workloads: Iterable[Workload],
        setup: Setup,
        wanted: int,
        now: float,
    ) -> None:
        self.job, self.policy, self.setup, self.now = report.job, report.policy, setup, now
        self._resizable = report.resizable
        self.wake_at = math.inf
        grant = self.job.status.grant
        self.grant = grant if grant and grant.from_kueue and not self.job.finished else None
        self.size = self.job.workers_in(self.grant) if self.grant else 0
        self.ask = base_for(view, self.job, self.policy)

        own = [each for each in workloads if each.job_uid == self.job.uid]
        self.rival = next((each for each in own if each.role is None), None)
        self.base = base = next((w for w in own if w.role == BASE and w.name == base_name(self.job)), None)
        self.extras = sorted((w for w in own if w.role == EXTRA), key=lambda w: (w.admitted_at, w.name))
        flavors = base.flavors.get(WORKER_SET) if base else None
        self.good = [each for each in self.extras if each.usable and each.flavors.get(WORKER_SET) == flavors]
        self.revoked = [each for each in self.extras if each.revoked]
        self.covered = (base.workers if base else 0) + len(self.good)  # the workers that it may keep
        growing = base and base.usable and self.grant and base.local_queue == self.policy.local_queue
        self.wanted = max(self.size, wanted if growing else 0)

        self.placed = [pod for pod in report.pods if pod.node and not pod.finished]
        workers = [pod for pod in self.placed if pod.worker]
        self.leaving = sum(not pod.live for pod in workers)
        self.occupied = max(len(workers), self.size + self.leaving)  # the workers that need quota now

    def reached(self, moment: float) -> bool:
        """Whether a moment has come. If not, the job is looked at again when it does."""
        if moment > self.now:
            self.wake_at = min(self.wake_at, moment)
        return moment <= self.now

    @property
    def base_is_current(self) -> bool:
        """Whether the base asks for what the waiting job needs now."""
        base = self.base
        return bool(base and self.ask and base.digest == digest_of(self.ask) and not base.finished)

    def reservation(self) -> QuotaReservation | None:
        base = self.base
        if base is None or not base.usable:
            return None
        flavors = [self.setup.blend(base.flavors.get(name, {}).values()) for name in set_names(self.job)]
        if self.grant:
            if self.covered * self.job.procs_per_worker < self.grant.min_np or self._cannot_shrink():
                return None
            workers = self._workers()
        elif self.base_is_current and not (base.used or self.rival) and all(flavors):
            workers = base.workers
        else:
            return None
        known = (flavor or Flavor({}) for flavor in flavors)
        return QuotaReservation(
            workers, tuple(FlavorConstraints(from_labels(f.labels), f.tolerations) for f in known)
        )

    def _workers(self) -> int:
        more_to_come = self.good and self.size < self.covered < self.wanted
        if more_to_come and not self.reached(self.good[-1].admitted_at + GATHER_FOR):
            return self.size
        # Quota that a leaving worker still uses is not free for a new one.
        return min(self.covered, max(self.size, self.covered + len(self.revoked) - self.leaving))

    def _cannot_shrink(self) -> bool:
        """A job that cannot give up a worker in the time that a drain may take gives up all of them."""
        if self._resizable or self.size <= self.covered or not self.revoked:
            return False
        since = min(each.condition("Evicted").since or self.now for each in self.revoked)
        return self.reached(since + self.policy.max_drain_timeout)

    def says(self) -> str | None:
        """Why the job has no quota reservation. Empty while an answer is expected at any moment."""
        base = self.base
        if self.rival:
            return f"Kueue's own integration has taken the job, as Workload {self.rival.name}; {LEAVE_ALONE}"
        if base is None or not (self.grant or self.base_is_current):
            return "" if self.ask else None
        if not base.active:
            return f"Workload {base.name} is deactivated; set its spec.active to true"
        if base.usable:
            return "it could not shrink as far as Kueue asked" if self.grant else ""
        if base.reserved:
            return base.condition("Evicted" if base.revoked else "Admitted").message
        for kind in ("Requeued", "QuotaReserved"):
            if not (condition := base.condition(kind)).true and condition.message:
                return condition.message
        unanswered = self.reached(base.created_at + ANSWER_PATIENCE)
        return f"Kueue has not considered Workload {base.name} yet" if unanswered else ""
