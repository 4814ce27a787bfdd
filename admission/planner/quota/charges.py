"""What one gang counts for in its queue's usage."""

from collections import defaultdict
from dataclasses import dataclass, field

from admission.planner.state.demand import Demand
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Preemptibility
from admission.planner.state.pools import Pools


@dataclass(slots=True)
class Charge:
    priority: int = 0
    user: str = ""
    amounts: list[int] = field(default_factory=([0] * len(Preemptibility)).copy)  # by preemptibility
    nominated: int = 0  # the part of the firm amount that is held for a gang that still waits
    backfilled: int = 0  # the part of it that goes back before a waiting gang's reserved start

    @property
    def firm(self) -> int:
        return self.amounts[Preemptibility.FIRM] + self.amounts[Preemptibility.MOVABLE]

    @property
    def total(self) -> int:
        return sum(self.amounts)

    def add(self, preemptibility: Preemptibility, amount: int) -> None:
        self.amounts[preemptibility] += amount


QuotaKey = tuple[str, str]  # queue and pool
Charges = dict[QuotaKey, Charge]


def charges_of(gang: Gang, pools: Pools, awaited: str | None) -> Charges:
    """A gang is charged for its grant or for its pods, whichever is more. `awaited` is a pool."""
    if not (gang.pods or gang.admitted or gang.job.status.grant or gang.nomination is not None or awaited):
        return {}
    charges: Charges = defaultdict(lambda: Charge(gang.priority, gang.job.user))
    own, members = (gang.job.queue, gang.pool), gang.assignments.by_position
    unassigned = 0  # the part of its grant that has no node at present
    if gang.admitted or gang.nomination is not None:
        resource, charge = pools.resource_for(gang.pool, gang.worker.shape), charges[own]
        for each in members.values():
            if each not in gang.away:
                charge.amounts[each.preemptibility] += each.info.shape.amount(resource)
        if gang.admitted:
            granted = max(gang.minimum, gang.size - sum(workers for _, workers in gang.grant.elsewhere))
            lacking = max(0, granted - gang.assigned_workers + len(gang.away))
            unassigned = lacking * gang.worker.shape.amount(resource)
            unassigned += sum(gang.info_at(at).shape.amount(resource) for at in gang.unassigned_auxiliaries())
            charge.add(Preemptibility.FIRM, unassigned)
    elif awaited:
        charge = charges[gang.job.queue, awaited]
        charge.add(Preemptibility.FIRM, gang.demand.charge(pools.resource(awaited)))
        charge.nominated = charge.firm
    for each, pool in gang.away.items():
        amount = each.info.shape.amount(pools.resource_for(pool, each.info.shape))
        charges[gang.job.queue, pool].add(each.preemptibility, amount)

    for each in gang.assignments.former:
        if each.pod and (key := each.pod.charged_to):
            amount = each.info.shape.amount(pools.resource_for(key[1], each.info.shape))
            if key == own and gang.admitted:
                # Its successor cannot exist until it has gone, so one charge will do for both.
                covered = amount if each.position in members else min(amount, unassigned)
                unassigned -= 0 if each.position in members else covered
                amount -= covered
            charges[key].add(each.preemptibility, amount)

    stored = gang.job.status.grant
    if (
        stored
        and (stored is not gang.status.grant or stored.elsewhere)
        and not (gang.gone or gang.job.finished)
    ):
        # The write that lowers or ends a grant may fail, so the old grant counts until it is answered.
        at_home = gang.job.workers_in(stored) - sum(workers for _, workers in stored.elsewhere)
        grants = [(pool, Demand(gang.demand.worker, workers)) for pool, workers in stored.elsewhere]
        for pool, demand in ((stored.pool, gang.demand._replace(workers=at_home)), *grants):
            charge = charges[gang.job.queue, pool]
            lacking = demand.charge(pools.resource_for(pool, demand.worker)) - charge.total
            charge.add(Preemptibility.LEAVING, max(0, lacking))
    if gang.nomination is not None:
        charges[own].nominated = charges[own].firm
    if gang.promise and own in charges and not gang.gone:
        charges[own].backfilled = charges[own].firm
    return dict(charges)
