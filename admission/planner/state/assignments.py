"""Derives a gang's seats from its pods, and its charges from its seats. A restart recovers both this way."""

from collections import defaultdict

from admission.model.pods import LAUNCHER, Pod
from admission.model.reasons import State
from admission.model.shapes import Shape
from admission.planner.quota.usage import CLAIMED, no_charges
from admission.planner.state.gang import Charges, Gang
from admission.planner.state.nodes import Horizon, Ledger, Seat, Tier
from admission.planner.state.pools import Pools
from admission.runtimes.horovod.hosts import listed_uids

STUCK_AFTER = 15.0  # A pod that outlives its grace period by this long is no longer counted on to go.


def is_stuck(pod: Pod, now: float) -> bool:
    return pod.deadline is not None and now >= pod.deadline + STUCK_AFTER


def is_kept(gang: Gang, pod: Pod) -> bool:
    """A finished job's launcher is never deleted here, since its log would go with it."""
    return gang.state is State.FINISHED and pod.live and (gang.job.keeps_pods or pod.slot == LAUNCHER)


def _departure_tier(gang: Gang, pod: Pod, now: float) -> Tier:
    if pod.deadline is not None:
        return Tier.FIXED if is_stuck(pod, now) else Tier.LEAVING
    abandoned = gang.gone or pod.owner not in ("", gang.job.uid)
    return Tier.FIXED if abandoned or is_kept(gang, pod) else Tier.LEAVING


def read_seats(gang: Gang, ledger: Ledger, now: float) -> None:
    """Gives a seat to each pod that holds a node, and keeps the planned seats that still wait for theirs."""
    before = gang.seats
    known = {seat.pod.uid: seat for seat in (*before.values(), *gang.departed) if seat.pod}
    gang.seats, gang.departed = {}, []
    for pod in gang.pods.values():
        if pod.node is None or pod.finished:
            continue
        seat = known.get(pod.uid)
        if seat and seat.node == pod.node and seat.member == pod.member:
            del known[pod.uid]
            seat.pod = pod
        else:
            seat = Seat(pod.node, pod.member, Tier.FIRM, gang.key, pod.slot, pod, now)
            ledger.sit([seat])
        belongs = gang.admitted and pod.slot < gang.replicas and pod.owner in ("", gang.job.uid)
        if belongs and pod.live and pod.slot not in gang.seats:
            gang.seats[pod.slot] = seat
            if seat.tier is not Tier.SPARE:  # A write that would have dismissed it may have failed.
                ledger.retier(seat, Tier.FIRM)
        else:
            ledger.retier(seat, _departure_tier(gang, pod, now))
            gang.departed.append(seat)
    ledger.unsit(known.values())

    for slot, seat in before.items():
        if seat.pod:
            gang.lost += gang.admitted and slot != LAUNCHER and slot not in gang.seats
        elif slot not in gang.seats and (gang.claim is not None or (gang.admitted and slot < gang.replicas)):
            gang.seats[slot] = seat
        else:
            ledger.unsit([seat])


def last_to_go_first(gang: Gang, ledger: Ledger) -> list[Seat]:
    """A gang's workers: those that train before those that do not, and cordoned ones late.

    Then come those on the launcher's node, and the rest by index. Workers that share a node stay together
    in this order, so that a shrink frees whole nodes.
    """
    launcher = gang.launcher_pod
    listed = listed_uids(launcher.hosts if launcher else None)
    first_on = {seat.node: seat.slot for seat in sorted(gang.workers(), key=lambda seat: -seat.slot)}
    if LAUNCHER in gang.seats:
        first_on[gang.seats[LAUNCHER].node] = LAUNCHER

    def dispensability(seat: Seat) -> tuple[bool, bool, bool, bool, int, int]:
        site, pod = ledger.site(seat.node), seat.pod
        cordoned = site.node is None or site.node.cordoned
        idle = pod is None or pod.uid not in listed
        return not site.alive, pod is None, idle, cordoned, first_on[seat.node], seat.slot

    return sorted(gang.workers(), key=dispensability)


def set_tiers(gang: Gang, ledger: Ledger) -> None:
    if gang.job.elastic and gang.admitted:
        firm = gang.minimum if gang.resizable else gang.seated
        for position, seat in enumerate(last_to_go_first(gang, ledger)):
            ledger.retier(seat, Tier.FIRM if position < firm else Tier.SPARE)


def make_spare_for(shape: Shape, gang: Gang, ledger: Ledger) -> bool:
    """Until `set_tiers`, a gang's minimum is made of training workers on nodes that `shape` cannot use."""
    listed = listed_uids(gang.launcher_pod.hosts if gang.launcher_pod else None)
    wanted, stand_ins = [], []
    for seat in last_to_go_first(gang, ledger):
        site = ledger.site(seat.node)
        useful = site.capacity_for(shape, Horizon.IDLE)
        if seat.tier is Tier.FIRM and useful:
            wanted.append(seat)
        elif seat.tier is Tier.SPARE and not useful and site.alive and seat.pod and seat.pod.uid in listed:
            stand_ins.append(seat)
    for firm, spare in zip(reversed(wanted), stand_ins, strict=False):
        ledger.retier(firm, Tier.SPARE)
        ledger.retier(spare, Tier.FIRM)
    return bool(wanted and stand_ins)


def charges_of(gang: Gang, pools: Pools) -> Charges:
    """A gang pays for its grant or for its pods, whichever is more."""
    charges: Charges = defaultdict(no_charges)
    own = (gang.job.queue, gang.pool)
    unseated = 0
    if gang.admitted or gang.claim is not None:
        resource, charged = pools.resource(gang.pool), charges[own]
        for seat in gang.seats.values():
            charged[seat.tier] += seat.member.shape.amount(resource)
        if gang.admitted:
            unseated = max(0, gang.size - gang.seated) * gang.worker.shape.amount(resource)
            unseated += 0 if LAUNCHER in gang.seats else gang.launcher.shape.amount(resource)
            charged[Tier.FIRM] += unseated
    for seat in gang.departed:
        if seat.pod and (key := seat.pod.account):
            amount = seat.member.shape.amount(pools.resource(key[1]))
            if key == own and gang.admitted:  # Its successor cannot exist until it has gone.
                covered = amount if seat.slot in gang.seats else min(amount, unseated)
                unseated -= 0 if seat.slot in gang.seats else covered
                amount -= covered
            charges[key][seat.tier] += amount
    stored = gang.job.status.grant
    if stored and stored is not gang.status.grant and not (gang.gone or gang.job.finished):
        # The write that lowers or ends a grant may fail, so until it is answered the old grant is paid for.
        resource, charged = pools.resource(stored.pool), charges[gang.job.queue, stored.pool]
        owed = stored.max_np // gang.job.slots * gang.worker.shape.amount(resource)
        charged[Tier.LEAVING] += max(0, owed + gang.launcher.shape.amount(resource) - sum(charged))
    if gang.claim is not None:
        charges[own][CLAIMED] = charges[own][Tier.FIRM]
    return dict(charges)
