"""Turns the targets of a simulation into decisions."""

from admission.model.reasons import Cause
from admission.model.times import format_duration
from admission.planner.cycle import Cycle
from admission.planner.decisions import EventReason
from admission.planner.preemption.candidates import Candidate
from admission.planner.preemption.simulate import Preemption
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment


def has_write_in_flight(targets: list[Candidate]) -> bool:
    return any(each.gang and each.gang.write.in_flight for each in targets)


def commit_preemption(cycle: Cycle, preemptor: Gang, preemption: Preemption) -> bool:
    """Evicts or shrinks the targets, and adds the preemptor's assignments to the cache.

    The caller gives those to the preemptor. False, with nothing done, if a target has a write in flight.
    """
    if has_write_in_flight(preemption.targets):
        return False
    for target in preemption.targets:
        if target.gang is None:  # The scheduler preempts it, when the preemptor's pod is pinned to its node.
            preemptor.failures.note_eviction(cycle.now)
        elif target.evicts:
            evict(cycle, target.gang, preemptor)
    shrink(cycle, preemption.targets, Cause.WAITING_GANG, f"to make room for {preemptor.key}", preemptor)
    cycle.cache.add(preemption.assignments)
    return True


def _why_it_yields(cycle: Cycle, victim: Gang, preemptor: Gang) -> tuple[Cause, str]:
    if victim.job.queue != preemptor.job.queue:
        usage = cycle.cluster.quotas.peek(preemptor.job.queue, victim.pool)
        guarantor = usage.guarantor(cycle.cluster.charge(preemptor, victim.pool))
        return Cause.RECLAIMED, f"reclaims the guarantee of queue {guarantor}"
    if victim.priority < preemptor.priority:
        return Cause.PREEMPTED, f"has priority {preemptor.priority} against {victim.priority}"
    if any(each.status.progress or each.job.done for each in (preemptor, victim)):
        return Cause.PREEMPTED, "needs less GPU time, going by what each has had and has reported"
    less, more = (format_duration(each.served(cycle.now)) for each in (preemptor, victim))
    return Cause.PREEMPTED, f"has had {less} of GPU time against {more}"


def evict(cycle: Cycle, victim: Gang, preemptor: Gang) -> None:
    """For a preemptor that waits, or for one that runs and is to grow."""
    cause, why = _why_it_yields(cycle, victim, preemptor)
    if not preemptor.admitted:
        preemptor.failures.note_eviction(cycle.now)
    waiting = None if preemptor.admitted else preemptor.key
    cycle.requeue(victim, cause, f"{preemptor.key} {why}", preemptor=waiting)
    # It goes with the victim's write, so that it is not posted if that fails.
    message = f"evicting {victim.key}, because this job {why}"
    cycle.post(victim, EventReason.PREEMPTING, message, cause, about=preemptor.job)


def shrink(
    cycle: Cycle, targets: list[Candidate], cause: Cause, why: str, preemptor: Gang | None = None
) -> None:
    """Takes spare workers from their gangs, in one resize for each. Skips a gang that was just evicted."""
    by_gang: dict[Gang, list[Assignment]] = {}
    for target in targets:
        if target.gang and target.gang.admitted:
            by_gang.setdefault(target.gang, []).extend(target.assignments)
    for gang, assignments in by_gang.items():
        cycle.unassign(gang, assignments)
        cycle.resize(gang, cause, why, preemptor.key if preemptor else None)
