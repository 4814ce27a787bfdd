"""Shrinks the elastic jobs of a queue that is above its limit, as after the limit was lowered."""

from admission.model.reasons import Cause
from admission.planner.cycle import Cycle
from admission.planner.preemption.candidates import Candidate, spare_workers
from admission.planner.preemption.commit import has_write_in_flight, shrink
from admission.planner.state.nodes import Scenario


def obey_limits(cycle: Cycle) -> None:
    def is_cordoned(candidate: Candidate) -> bool:
        node = cycle.cache.node_state(candidate.assignments[0].node).node
        return node is not None and node.cordoned

    for usage in [each for each in cycle.cluster.quotas if each.spare]:
        excess = -usage.available(Scenario.VACATED)
        # While a pool shows no nodes, as when device plugins restart, a limit in nodes has no known worth.
        if excess > 0 and cycle.cluster.pools[usage.pool].nodes:
            targets = []
            for candidate in sorted(spare_workers(cycle, [usage]), key=lambda each: not is_cordoned(each)):
                if excess > 0:
                    targets.append(candidate)
                    excess -= candidate.charge
            if not has_write_in_flight(targets):
                shrink(cycle, targets, Cause.QUOTA_LOWERED, f"because queue {usage.queue} is above its limit")
