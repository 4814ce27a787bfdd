"""The nodes that have failed several jobs, which all jobs avoid for a while."""

import math
from typing import NamedTuple

from admission.model.keys import Key
from admission.planner.gangs import Blame, Failure

SEVERAL = 3
REMEMBER_FOR = 3600.0  # So when a node is tried again, one more failure is enough.
AVOID_FOR = 600.0
DOUBTFUL_SHARE = 0.1  # the most of a cluster that is avoided for failures that jobs could have caused


class Verdict(NamedTuple):
    until: float
    message: str


class FailingNodes:
    def __init__(self) -> None:
        self.verdicts: dict[str, Verdict] = {}
        self._failures: dict[str, dict[Key, Failure]] = {}  # by node, then job

    @property
    def next_expiry(self) -> float:
        return min((verdict.until for verdict in self.verdicts.values()), default=math.inf)

    def blame(self, node: str, job: Key, failure: Failure, cluster_size: int) -> bool:
        """Counts a job's failure against a node. Returns whether the node is avoided from now on."""
        earlier = self._failures.get(node, {})
        recent = {key: each for key, each in earlier.items() if each.at + REMEMBER_FOR > failure.at}
        failures = self._failures[node] = recent | {job: failure}
        if len(failures) < SEVERAL or node in self.verdicts:
            return False
        certain = sum(each.blame is Blame.NODE for each in failures.values()) >= SEVERAL
        if not certain and len(self.verdicts) >= max(1, DOUBTFUL_SHARE * cluster_size):
            return False
        message = f"node {node} failed {len(failures)} jobs within an hour (the last: {failure.what})"
        self.verdicts[node] = Verdict(failure.at + AVOID_FOR, message)
        return True

    def retract(self, node: str, job: Key) -> bool:
        """The job turns out to be at fault itself. Returns whether that clears the node."""
        failures = self._failures.get(node, {})
        return bool(failures.pop(job, None) and len(failures) < SEVERAL and self.verdicts.pop(node, None))

    def forget(self, node: str) -> None:
        self._failures.pop(node, None)
        self.verdicts.pop(node, None)

    def expire(self, now: float) -> list[str]:
        nodes = [node for node, verdict in self.verdicts.items() if verdict.until <= now]
        for node in nodes:
            del self.verdicts[node]
        return nodes
