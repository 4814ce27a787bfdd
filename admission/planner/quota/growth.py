"""How far an elastic gang may grow. Every sharing asks this of all, and it changes only with the gang."""

from typing import NamedTuple

from admission.model.policies import QueuePolicy
from admission.model.reservations import QuotaReservation
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Gang

WORTHWHILE = 1 / 3  # the growth, for a job's size, that is worth a pause at once, or shrinking another
SMALL_GROWTH_DELAYS = 5  # a smaller growth into free nodes waits this many times `growDelay`


class Growth(NamedTuple):
    usage: QuotaUsage
    policy: QueuePolicy
    unit: int  # one worker's charge
    minimum: int  # with its workers in other pools
    size: int
    ceiling: int  # the most workers that it may have
    due_at: float  # when it may next be resized
    shares: bool  # whether it can be resized at all
    wants_more: bool


def growth_of(
    gang: Gang, usage: QuotaUsage, policy: QueuePolicy, resource: str, reservation: QuotaReservation | None
) -> Growth:
    grant, size, ceiling = gang.grant, gang.assigned_workers, gang.most_workers
    if grant.from_kueue:
        ceiling = min(ceiling, reservation.workers if reservation else 0)
    has_quota = not usage.pool or policy.local_queue or any(each.pool == usage.pool for each in policy.quotas)
    is_open = has_quota and policy.name and not policy.held and bool(policy.local_queue) == grant.from_kueue
    if usage.pool == gang.pool:
        minimum = gang.minimum + len(gang.away)
    else:
        minimum = size - sum(pool == usage.pool for pool in gang.away.values())
    starting = policy.least_served and grant.running_at is None
    return Growth(
        usage,
        policy,
        gang.worker.shape.amount(resource),
        minimum,
        size,
        max(size, ceiling) if is_open and not gang.moving else size,
        max(0 if starting else grant.resized_at + policy.grow_delay, gang.write.retry_at),
        gang.resizable and size >= gang.minimum,
        size < gang.job.max_workers or grant.from_kueue,
    )
