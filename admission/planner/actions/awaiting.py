"""Follows the gangs whose nodes are on their way: starts each when all have come, or gives up."""

from admission.model.autoscaling import Shortfall
from admission.model.shapes import Shape
from admission.model.times import backoff, format_duration, format_time
from admission.model.words import counted
from admission.planner.actions.allocator import Allocator
from admission.planner.cycle import Cycle
from admission.planner.decisions import Event, EventReason
from admission.planner.faults import working_on
from admission.planner.placement.fit import all_fit
from admission.planner.placement.prefilter import feasible_nodes, might_fit
from admission.planner.standing import quota_left, usages_for
from admission.planner.state.feasibility import TOLERATE_ALL
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Scenario
from admission.planner.state.pending import Scope
from admission.planner.state.scaling import Wait

FIRST_BACKOFF = 300.0  # or the pool's timeout, if that is shorter


def forget_stale_request(cycle: Cycle, gang: Gang) -> None:
    """As when its job has been paused, or its pool has lost its autoscaler."""
    if gang.status.node_request and gang.nomination is None and gang.key not in cycle.cluster.scaling.waits:
        gang.amend_status(node_request=None)
    for each in gang.status.shortfalls:
        cycle.look_again(gang, each.until)


def in_order(cycle: Cycle) -> list[Wait]:
    """Nodes go to those who asked first."""

    def place(wait: Wait) -> tuple[object, ...]:
        request = wait.gang.status.node_request
        return request.since if request else cycle.now, wait.gang.rank

    return sorted(cycle.cluster.scaling.waits.values(), key=place)


def follow_waits(allocator: Allocator) -> None:
    cycle, scale_up, scaling = allocator.cycle, allocator.scale_up, allocator.cluster.scaling
    for wait in reversed(in_order(cycle)):
        with working_on(wait.gang.key):
            _end_if_hopeless(cycle, wait)
    waits, loose = in_order(cycle), scaling.take_loose()
    for wait in waits:
        if loose and wait.holds:  # All are packed anew, the earliest first.
            new = scale_up.on_new_nodes(wait.holds)
            wait.hold([each for each in wait.holds if each not in new], whole=wait.whole and not new)
        scale_up.restore(wait)
    for wait in waits:
        with working_on(wait.gang.key):
            _follow(allocator, wait)


def _end_if_hopeless(cycle: Cycle, wait: Wait) -> None:
    cluster, gang, request = cycle.cluster, wait.gang, wait.gang.status.node_request
    if gang.write.in_flight or request is None:
        return
    scaling, answer = cluster.pools.autoscaled.get(wait.pool), cluster.scaling.answer_to(gang)
    limits = cluster.quotas.job_limits(gang.job.queue, gang.job.user)
    too_many = any(len(gangs) > policy.max_jobs_per_user for policy, gangs in limits)
    if scaling is None or too_many or quota_left(cluster, gang, wait.pool, Scenario.AT_MINIMUM) < 0:
        end_wait(cycle, gang)
    elif answer and answer.final:
        _give_up(cycle, wait, answer.message, scaling.timeout)
    elif cycle.is_due(request.since + scaling.timeout) and (request.nodes or not wait.whole):
        lacking = counted(request.nodes, "node") if request.nodes else "its last nodes"
        why = f"{lacking} did not come within {format_duration(scaling.timeout)}{_unusable(cycle, wait)}"
        _give_up(cycle, wait, f"{why} ({answer.message})" if answer else why, scaling.timeout)


def _unusable(cycle: Cycle, wait: Wait) -> str:
    """Nodes may have come that its workers cannot use, as with a taint that the pool does not state."""
    sets = cycle.cluster.table.refresh().sets
    worker = cycle.cluster.pools.shape_in(wait.demand.worker, wait.pool)
    _, counts = sets.sift(sets.present_in_pool(wait.pool), worker, ever=False)
    causes = ", ".join(f"{counted(number, 'node')} {cause}" for cause, number in counts.most_common(3))
    return causes and f", and the pool has {causes}"


def end_wait(cycle: Cycle, gang: Gang) -> None:
    cycle.cluster.scaling.end(gang)
    gang.amend_status(node_request=None)
    cycle.change(gang)
    cycle.account_for(gang)


def _give_up(cycle: Cycle, wait: Wait, why: str, timeout: float) -> None:
    gang, pool = wait.gang, wait.pool
    times = next((each.times for each in gang.status.shortfalls if each.pool == pool), 0)
    shortfall = Shortfall(pool, cycle.now + backoff(min(timeout, FIRST_BACKOFF), times), times + 1, why)
    gang.amend_status(shortfalls=(*(each for each in gang.status.shortfalls if each.pool != pool), shortfall))
    end_wait(cycle, gang)
    message = f"gave up on pool {pool} until {format_time(shortfall.until)}: {why}"
    cycle.change(gang).events.append(Event(gang.job, EventReason.SCALE_UP_FAILED, message, pool=pool))


def _follow(allocator: Allocator, wait: Wait) -> None:
    cycle, cluster, scale_up, gang = allocator.cycle, allocator.cluster, allocator.scale_up, wait.gang
    usage, charge = cluster.quotas.usage(gang.job.queue, wait.pool), cluster.charge(gang, wait.pool)
    holds = wait.holds or []
    if not (wait.whole and all_fit(cluster, holds, Scenario.AT_MINIMUM)) or any(
        feasible_nodes(cluster, shape, wait.pool, Scenario.AT_MINIMUM).total
        for shape in _lacking(allocator, wait)
    ):
        # Its charge is in the usage already.
        scale_up.choose_again(wait, allocator.preemption_policy(usage, 0, allocator.preemptor(gang)))
    if not wait.whole or scale_up.on_new_nodes(holds := wait.holds or []):
        if not (wait.whole or gang.write.in_flight or _could_ever_fit(cycle, wait)):
            scale_up.drop(wait)  # The nodes have turned out different from what the pool says.
            end_wait(cycle, gang)
        return
    suspend_wait(allocator, wait)
    if not allocator.on_its_own_nodes(gang, usage, charge, {each.node for each in holds}):
        wait_on(allocator, wait)


def _could_ever_fit(cycle: Cycle, wait: Wait) -> bool:
    """A node that has just joined may have any taint."""
    worker, *others = (each.having(tolerations=(TOLERATE_ALL,)) for each in wait.demand.shapes)
    demand = wait.demand._replace(worker=worker, auxiliaries=tuple(others))
    return might_fit(cycle.cluster, demand, wait.pool, Scenario.NO_PODS)


def _lacking(allocator: Allocator, wait: Wait) -> list[Shape]:
    """The pods that have places only on new nodes."""
    new = allocator.scale_up.on_new_nodes(wait.holds or [])
    return [shape.having(awaits="") for shape in dict.fromkeys(each.info.shape for each in new)]


def suspend_wait(allocator: Allocator, wait: Wait) -> None:
    """Frees its nodes and its quota. Its status still has the request."""
    allocator.scale_up.drop(wait)
    allocator.cluster.scaling.end(wait.gang)
    allocator.cycle.account_for(wait.gang)


def wait_on(allocator: Allocator, ended: Wait) -> None:
    wait = allocator.cluster.scaling.begin(ended.gang, ended.pool)
    wait.hold(ended.holds or [], ended.whole)
    allocator.scale_up.restore(wait)
    allocator.cycle.account_for(ended.gang)


def conclude_waits(allocator: Allocator) -> None:
    """After the queues' turns. A gang may start in another of its pools, on what those have left."""
    cycle, cluster = allocator.cycle, allocator.cluster
    for wait in in_order(cycle):
        gang = wait.gang
        others = [each for each in usages_for(cluster, gang) if each.pool != wait.pool]
        with working_on(gang.key):
            if any(
                allocator.on_free_nodes(gang, usage)
                for usage in others
                if not cluster.pending.closed_by(cluster.queue_policy(gang), usage.pool)
            ):
                allocator.scale_up.drop(wait)
                cycle.wake(cycle.now)
            elif len(wait.holds or ()) > len(allocator.scale_up.on_new_nodes(wait.holds or [])):
                cluster.pending.note_blocker(gang.key, Scope(wait.pool))
        if request := gang.status.node_request:
            cycle.is_due(request.since + cluster.pools.autoscaled[wait.pool].timeout)
    allocator.scale_up.store_requests(in_order(cycle))
