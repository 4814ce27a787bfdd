"""The planner's cluster in memory, with Workloads. The test plays Kueue, by admitting and evicting them."""

import math

from admission.capacity.kueue.decide import decide
from admission.capacity.kueue.holding import Holding
from admission.capacity.kueue.setup import Flavor, Setup
from admission.capacity.kueue.workloads import parse_workload
from admission.model import keys
from admission.model.times import format_time
from admission.planner import queries
from admission.planner.plan import plan
from tests.support.world import World, job_key


class Books(World):
    def __init__(self, nodes, **policy):
        super().__init__(nodes, **{"kueue": {"localQueue": "training"}, "growDelay": "0s"} | policy)
        self.setup = Setup(flavors={("", "gpu"): Flavor({})})
        self.stored = {}
        self.sent = []
        self.crash_after = None  # so many writes to Workloads
        self._wanted = {}

    # What there is to see.

    def workloads(self, role=None, job="train"):
        parsed = map(parse_workload, self.stored.values())
        return [each for each in parsed if each.job == job_key(job) and role in (None, each.role)]

    def base(self, job="train"):
        [base] = self.workloads("base", job)
        return base

    def held(self, job="train"):
        """The workers that it has quota for."""
        return sum(each.workers for each in self.workloads(job=job) if each.reserved and not each.finished)

    def holding(self, job="train"):
        report = queries.report(self.view, job_key(job))
        wanted = self._wanted.get(report.key, 0)
        return Holding(self.view, report, self.workloads(job=job), self.setup, wanted, self.now)

    # What Kueue does.

    def admit(self, *workloads, flavor="gpu"):
        for workload in workloads:
            stored = self.stored[workload.name]
            given = [{"name": s["name"], "flavors": {keys.GPU: flavor}} for s in stored["spec"]["podSets"]]
            stored["status"]["admission"] = {"podSetAssignments": given}
            for kind, true in (("QuotaReserved", True), ("Admitted", True), ("Evicted", False)):
                self.mark(workload, kind, true)
        return self.settle()

    def fill(self, quota, job="train"):
        """Admits the job's Workloads until it has quota for so many workers, or asks for no more."""
        while self.settle().held(job) < quota:
            if not (pending := [each for each in self.workloads(job=job) if not each.reserved]):
                break
            self.admit(pending[0])
        return self.wait(3)

    def evict(self, workload, reason="Preempted"):
        self.mark(workload, "Evicted", True, reason, "Kueue's own words")
        return self.settle()

    def mark(self, workload, kind, true, reason="", message=""):
        status = self.stored[workload.name]["status"]
        condition = {"type": kind, "status": str(true), "reason": reason, "message": message}
        others = [each for each in status["conditions"] if each["type"] != kind]
        status["conditions"] = [*others, condition | {"lastTransitionTime": format_time(self.now)}]

    # What the controller does.

    def settle(self):
        for _ in range(200):
            self.wake_at, sent = math.inf, len(self.sent)
            for name in self.jobs:
                holding = self.holding(name)
                self.view.put_quota_reservation(job_key(name), holding.reservation())
                self.wake_at = min(self.wake_at, holding.wake_at)
            decided = plan(self.view, self.now)
            self._wanted = self._wanted if decided.wanted is None else decided.wanted
            self.wake_at = min(self.wake_at, decided.wake_at)
            for change in decided.changes:
                self.write(change)
            self.react()
            if not decided.changes:
                self._tend_workloads()
            if not self.view.changed and len(self.sent) == sent and self.wake_at > self.now:
                return self
        raise AssertionError(f"the Workloads never come to rest: {self.sent[-4:]}")

    def _tend_workloads(self):
        for name in self.jobs:
            holding = self.holding(name)
            for write in decide(holding):
                self._store(write)
                if len(self.sent) == self.crash_after:
                    self._wanted = {}
                    self.restart()
                    return
            self.wake_at = min(self.wake_at, holding.wake_at)

    def _store(self, write):
        self.sent.append((write.verb, write.name))
        if write.verb == "create":
            assert write.name not in self.stored
            made = {"uid": f"uid-{len(self.sent)}", "resourceVersion": "1"}
            metadata = write.body["metadata"] | made | {"creationTimestamp": format_time(self.now)}
            self.stored[write.name] = write.body | {"metadata": metadata, "status": {"conditions": []}}
        elif write.verb == "delete":
            del self.stored[write.name]
        else:
            self.stored[write.name]["status"] |= write.body["status"]
