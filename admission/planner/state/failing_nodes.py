"""The nodes that have failed several jobs, which all jobs avoid for a while."""

import math

from admission.model.keys import JobKey
from admission.model.nodes import Verdict
from admission.planner.state.failures import Failure, Mode
from admission.planner.state.gang import Gang

SEVERAL = 3
REMEMBER_FOR = 3600.0  # So when a node is tried again, one more failure is enough.
AVOID_FOR = 600.0
# The share of a cluster's nodes beyond which no more are avoided. Jobs can cause any of these failures.
MOST_FOR_REJECTIONS, MOST_FOR_THE_REST = 0.5, 0.1


class FailingNodes:
    def __init__(self) -> None:
        self.verdicts: dict[str, Verdict] = {}
        self._failures: dict[str, dict[JobKey, Failure]] = {}  # by node, then job
        self._gangs: dict[JobKey, Gang] = {}  # those whose own history has a failure

    @property
    def next_expiry(self) -> float:
        return min((verdict.until for verdict in self.verdicts.values()), default=math.inf)

    def blame(self, node: str, job: JobKey, failure: Failure, cluster_size: int) -> bool:
        """Counts a job's failure against a node. Returns whether the node is avoided from now on."""
        earlier = self._failures.get(node, {})
        recent = {key: each for key, each in earlier.items() if each.at + REMEMBER_FOR > failure.at}
        failures = self._failures[node] = recent | {job: failure}
        if len(failures) < SEVERAL or node in self.verdicts:
            return False
        rejects = sum(each.mode is Mode.REJECTED for each in failures.values()) >= SEVERAL
        if len(self.verdicts) >= (MOST_FOR_REJECTIONS if rejects else MOST_FOR_THE_REST) * cluster_size:
            return False
        message = f"node {node} failed {len(failures)} jobs within an hour (the last: {failure.what})"
        self.verdicts[node] = Verdict(failure.at + AVOID_FOR, message)
        return True

    def adopt(self, node: str, verdict: Verdict) -> None:
        """Takes over a verdict that another process reached."""
        self.verdicts.setdefault(node, verdict)

    def retract(self, node: str, job: JobKey) -> None:
        """The job turns out to be at fault itself."""
        failures = self._failures.get(node, {})
        if failures.pop(job, None) and len(failures) < SEVERAL:
            self.verdicts.pop(node, None)

    def track(self, gang: Gang) -> None:
        if gang.failures.by_node and not gang.gone:
            self._gangs[gang.key] = gang
        else:
            self._gangs.pop(gang.key, None)

    def forgive(self, node: str) -> list[JobKey]:
        """Clears a node's record, with every gang too. Returns the gangs that had failed on it."""
        self._failures.pop(node, None)
        self.verdicts.pop(node, None)
        return [gang.key for gang in self._gangs.values() if gang.failures.forgive(node)]

    def expire(self, now: float) -> list[str]:
        nodes = [node for node, verdict in self.verdicts.items() if verdict.until <= now]
        for node in nodes:
            del self.verdicts[node]
        return nodes
