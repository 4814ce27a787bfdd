"""Keeps an admitted gang whole: replaces what it has lost, or returns it to the queue."""

from dataclasses import replace
from itertools import chain

from admission.model.pods import LAUNCHER
from admission.model.reasons import Cause
from admission.model.status import Measured
from admission.model.words import listed
from admission.planner.actions.allocator import Starter
from admission.planner.actions.cleanup import is_lost
from admission.planner.actions.failures import AVOID_FOR, react_to_failures, record_hang
from admission.planner.actions.progress import backoff
from admission.planner.cycle import Round
from admission.planner.decisions import Happening
from admission.planner.placement.search import ask_for, place, place_some
from admission.planner.preemption.simulate import Trial, find_room, strike
from admission.planner.state.assignments import last_to_go_first
from admission.planner.state.gang import Gang, avoided_nodes
from admission.planner.state.nodes import Horizon, Seat, Tier

# The scheduler may not yet have seen a pod go that the planner has. It retries within this time.
UNSCHEDULABLE_PATIENCE = 12.0


def repair(starter: Starter, gang: Gang) -> None:
    round = starter.round
    if stop := _reason_to_stop(round, gang):
        round.requeue(gang, *stop)
        return
    if LAUNCHER in gang.finished_slots():
        return
    react_to_failures(round, gang)
    _follow_pool(round, gang)
    _follow_range(round, gang)
    refused = [seat for seat in gang.seats.values() if seat.pod and _is_refused(round, gang, seat)]
    if any(seat.slot == LAUNCHER for seat in refused):  # Deleting it would count against backoffLimit.
        why = "the scheduler refused its launcher's node"
        round.requeue(gang, Cause.PLACEMENT_LOST, why, backoff=backoff(gang, 1) - 1)
        return
    for seat in refused:
        round.note(
            gang, Happening.WORKER_REPLACED, f"the scheduler refused node {seat.node} for worker {seat.slot}"
        )
    round.drop(gang, refused)
    _check_plans(round, gang)
    round.book(gang)

    whole = _restore_minimum(starter, gang)
    if not whole and gang.grant.running_at is None:
        _start_over(round, gang)
        return
    if gang.job.elastic:
        _settle_extras(round, gang)
    if not whole:
        round.view.stale[gang.key] = None  # Any pass may be the one that finds room.
    gang.lost = 0


def _reason_to_stop(round: Round, gang: Gang) -> tuple[Cause, str] | None:
    if round.view.policy(gang).stop_policy == "HoldAndDrain":
        return Cause.QUEUE_DRAINED, f"queue {gang.job.queue} has stopPolicy HoldAndDrain"
    if gang.grant.from_kueue and gang.key not in round.view.allowances:
        said = round.view.kueue_says.get(gang.key)
        return Cause.KUEUE, "Kueue took back its quota" + (f" ({said})" if said else "")
    if gang.evicted:
        return Cause.POD_EVICTED, f"pod {gang.evicted} was evicted"
    for pod in gang.pods.values():  # mpirun would go on waiting for it, whatever took its place.
        if (pod.slot == LAUNCHER or not gang.job.elastic) and not pod.finished and is_lost(round, gang, pod):
            return Cause.WORKER_LOST, f"pod {pod.name} was lost with node {pod.node}"
    return None


def _follow_pool(round: Round, gang: Gang) -> None:
    """A grant whose nodes have all left its pool follows them, if its queue has quota where they are."""
    if not gang.pool:
        return
    sites = ((round.ledger.site(seat.node), seat) for seat in gang.seats.values() if seat.pod)
    pools = {site.pool for site, seat in sites if seat.member.shape.amount(site.resource)}
    if pools and gang.pool not in pools:
        open_to_it = [a.pool for a in round.view.accounts_for(gang) if a.pool in pools]
        if len(open_to_it) == 1:
            round.amend_grant(gang, pool=open_to_it[0])
            round.book(gang)


def _follow_range(round: Round, gang: Gang) -> None:
    """A new minimum applies once the job is that large, and as far down as its launcher allows."""
    wanted = max(gang.job.min_workers, gang.launched_with)
    if gang.job.elastic and wanted != gang.minimum and wanted <= gang.size:
        round.amend_grant(gang, min_np=wanted * gang.job.slots)


def _is_refused(round: Round, gang: Gang, seat: Seat) -> bool:
    """Whether a released pod can no longer get the node that it is pinned to."""
    pod = seat.pod
    if pod is None or pod.bound or pod.loose or pod.unschedulable_since is None:
        return False
    if not round.ledger.sites[seat.node].suits(seat, Horizon.SOON):
        return True
    # The pod's own condition dates from its creation, since it was not scheduled while gated either.
    if round.reached(gang, max(seat.since, pod.unschedulable_since) + UNSCHEDULABLE_PATIENCE):
        gang.avoid[seat.node] = round.now + AVOID_FOR
        return True
    return False


def _check_plans(round: Round, gang: Gang) -> None:
    """Resizes each planned seat to the pod as it really is, and frees those that then do not fit."""
    ledger, gated = round.ledger, gang.gated_pods()
    planned = [seat for seat in gang.seats.values() if seat.pod is None]
    for seat in planned:
        member = gang.launcher if seat.slot == LAUNCHER else gang.worker
        if seat.slot in gated and gated[seat.slot].member.shape.requests != member.shape.requests:
            member = member._replace(
                shape=member.shape.having(requests=gated[seat.slot].member.shape.requests)
            )
        if seat.member.shape is not member.shape:
            ledger.unsit([seat])
            seat.member = member
            ledger.sit([seat])
    for seat in reversed(planned):
        site = ledger.sites[seat.node]
        strayed = site.pool != gang.pool and seat.member.shape.amount(round.view.pools.resource(gang.pool))
        if strayed or not site.suits(seat, Horizon.SOON):
            round.drop(gang, [seat])


def _restore_minimum(starter: Starter, gang: Gang) -> bool:
    """Seats what the gang lacks of its minimum. Its grant already pays for that."""
    round, view = starter.round, starter.view
    elastic = gang.job.elastic
    ailing = sum(not view.ledger.site(seat.node).alive for seat in gang.workers()) if elastic else 0
    workers = max(0, gang.minimum - (gang.seated - ailing) - len(gang.finished_slots()))
    account = view.account(gang.job.queue, gang.pool)
    if not workers and LAUNCHER in gang.seats:
        return not _outgrew_quota(round, gang)
    launcher = gang.seats.get(LAUNCHER)
    if launcher and not launcher.pod and all(seat.node != launcher.node for seat in gang.workers()):
        round.drop(gang, [launcher])  # It follows the workers.
    ask = ask_for(view, gang, gang.pool, workers, launcher=LAUNCHER not in gang.seats)
    seats = place(view, ask, Horizon.NOW)
    if seats is None:
        rights = replace(starter.rights(gang, account, 0), starved=True, evicts=False)
        deal = find_room(Trial(round, ask), rights, evicting=False)
        if deal is None:
            return False
        if not strike(round, gang, deal):
            view.stale[gang.key] = None
            return True
        seats = deal.seats
    # At its queue's limit, a replacement waits to take the place of the worker that is leaving.
    unpaid = workers * gang.worker.shape.amount(view.pools.resource(gang.pool)) > account.headroom(
        Horizon.NOW
    )
    vacated = [
        s.slot for s in gang.departed if unpaid and s.tier is Tier.LEAVING and view.ledger.site(s.node).alive
    ]
    vacated = [slot for slot in vacated if slot != LAUNCHER and slot not in gang.seats] if elastic else []
    round.take(gang, seats, chain(vacated, round.open_slots(gang)))
    round.book(gang)
    return not _outgrew_quota(round, gang)


def _outgrew_quota(round: Round, gang: Gang) -> bool:
    """Whether pods that have not been released turn out larger than the queue can pay for."""
    resource = round.view.pools.resource(gang.pool)
    if any(seat.pod for seat in gang.seats.values()) or gang.demand.charge(resource) <= gang.foreseen.charge(
        resource
    ):
        return False
    return round.view.account(gang.job.queue, gang.pool).headroom(Horizon.SHRUNK) < 0


def _start_over(round: Round, gang: Gang) -> None:
    """Requeues a gang that lost its place before it ran, and remembers how large its pods really are."""
    gated = gang.gated_pods()
    if gated.keys() - {LAUNCHER}:
        gang.status = replace(gang.status, measured_worker=Measured.of(gated[max(gated)].member.shape))
    if LAUNCHER in gated:
        gang.status = replace(gang.status, measured_launcher=Measured.of(gated[LAUNCHER].member.shape))
    why = "its pods, as they really are, no longer fit where they were planned"
    if shunned := gang.avoid.keys() | (gang.failures.keys() & round.view.failing.verdicts.keys()):
        why = f"{avoided_nodes(gang, shunned)}, and no other node has room"
    round.requeue(gang, Cause.PLACEMENT_LOST, why, backoff=backoff(gang, 1) - 1)


def _settle_extras(round: Round, gang: Gang) -> None:
    """Brings an elastic gang's workers above the minimum into line with its grant, or its grant with them."""
    view = round.view
    useless = [
        seat
        for seat in last_to_go_first(gang, round.ledger)[gang.minimum :]
        if _is_useless(round, gang, seat)
    ]
    round.drop(gang, useless)
    for seat in useless:
        if seat.pod:
            record_hang(round, gang, seat.pod, strikes=2)
    # Seats that were only planned are found again. Workers that were lost come back as any growth does.
    if (unplanned := gang.size - gang.lost - len(useless) - gang.seated) > 0:
        round.take(
            gang, place_some(view, ask_for(view, gang, gang.pool, unplanned, launcher=False), Horizon.NOW)
        )
    round.drop(gang, last_to_go_first(gang, round.ledger)[gang.size :])
    round.resize(gang, *_cause_of_loss(round, gang))

    allowance = view.allowances.get(gang.key) if gang.grant.from_kueue else None
    ceilings = [(gang.job.max_workers, Cause.RANGE_EDITED, "because its max-np was lowered")]
    if allowance:
        ceilings.append((allowance.workers, Cause.KUEUE, "because Kueue took back quota"))
    for ceiling, cause, why in ceilings:
        if gang.resizable and gang.seated > max(ceiling, gang.minimum):
            round.drop(gang, last_to_go_first(gang, round.ledger)[max(ceiling, gang.minimum) :])
            round.resize(gang, cause, why)


def _cause_of_loss(round: Round, gang: Gang) -> tuple[Cause, str]:
    nodes = (round.ledger.site(seat.node).node for seat in gang.departed)
    if drained := sorted({node.name for node in nodes if node and node.ready and node.cordoned}):
        return Cause.NODE_CORDONED, f"to leave cordoned node {listed(drained)}"
    return Cause.WORKER_LOST, "because workers or their nodes were lost"


def _is_useless(round: Round, gang: Gang, seat: Seat) -> bool:
    """No worker holds GPUs for long without training."""
    if not round.ledger.site(seat.node).alive:
        return True
    if seat.pod and seat.pod.ready:
        return False
    if seat.pod is None:
        since = max(gang.grant.resized_at, round.view.operator.last_served(gang.grant.resized_at))
    else:
        since = max(seat.pod.since if seat.pod.bound else seat.since, gang.grant.admitted_at)
    return round.reached(gang, since + round.view.policy(gang).start_timeout)
