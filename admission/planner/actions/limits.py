"""Shrinks the elastic jobs of a queue or a user that is above its limit, as after the limit was lowered."""

from admission.model.reasons import Cause
from admission.planner.cycle import Cycle
from admission.planner.preemption.candidates import Candidate, spare_workers
from admission.planner.preemption.commit import has_write_in_flight, shrink
from admission.planner.quota.accounts import Account
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.nodes import Scenario


def obey_limits(cycle: Cycle) -> None:
    for usage in sorted(cycle.cluster.quotas.above_limits, key=lambda each: -len(each.path)):
        # While a pool shows no nodes, as when device plugins restart, a limit in nodes has no known worth.
        for account in (*(each for user, each in usage.users.items() if user), usage):
            if account.spare and account.left(Scenario.VACATED) < 0 and cycle.cluster.pools[usage.pool].nodes:
                _shrink_to_limit(cycle, usage, account)


def _shrink_to_limit(cycle: Cycle, usage: QuotaUsage, account: Account) -> None:
    def is_cordoned(candidate: Candidate) -> bool:
        node = cycle.cache.node_state(candidate.assignments[0].node).node
        return node is not None and node.cordoned

    excess, targets = -account.left(Scenario.VACATED), []
    spare = spare_workers(cycle, usage.leaves(), lambda gang: account.user in (None, gang.job.user))
    for candidate in sorted(spare, key=lambda each: not is_cordoned(each)):
        if excess > 0:
            targets.append(candidate)
            excess -= candidate.charge
    if not has_write_in_flight(targets):
        why = f"its user is above the perUser limit of queue {usage.queue}"
        why = why if account.user else f"queue {usage.queue} is above its limit"
        shrink(cycle, targets, Cause.QUOTA_LOWERED, f"because {why}")
