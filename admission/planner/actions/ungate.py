"""Lets an admitted gang's pods go to their seats, workers together and launcher last, and lists its hosts."""

from collections import Counter

from admission.model import keys
from admission.model.patches import Release
from admission.model.pods import LAUNCHER, Pod
from admission.model.selectors import Requirement, Selector
from admission.planner.actions.progress import ready_workers
from admission.planner.cycle import Round
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Horizon, Seat, Site
from admission.runtimes.horovod.hosts import Host, launch_minimum, render_hosts

STRAGGLER_PATIENCE = 10.0  # how long a launcher waits for workers above the minimum, to save a resize


def release(round: Round, gang: Gang) -> None:
    gated = gang.gated_pods()
    planned = [seat for seat in gang.seats.values() if seat.pod is None and seat.slot in gated]
    vacant = [seat for seat in planned if _is_vacant(round.ledger.sites[seat.node], seat)]
    if len(vacant) < len(planned):
        round.view.stale[gang.key] = None  # It waits for somebody else's pod to go.
    workers = [seat for seat in vacant if seat.slot != LAUNCHER]
    placed = sum(seat.pod is not None for seat in gang.workers())
    has_launcher = LAUNCHER in gated or gang.launcher_pod or gang.job.launcher_waits
    if gang.grant.running_at is not None or (placed + len(workers) >= gang.minimum and has_launcher):
        round.change(gang).releases += [_release(round, gang, seat, gated[seat.slot]) for seat in workers]

    if launcher := gang.launcher_pod:
        if gang.job.elastic and (hosts := _hosts(round, gang, launcher)) != launcher.hosts:
            round.change(gang).hosts = (launcher, hosts)
    elif gang.seats.get(LAUNCHER) in vacant and _workers_are_ready(round, gang):
        hosts_at_start = _hosts(round, gang, None) if gang.job.elastic else None
        round.change(gang).releases.append(
            _release(round, gang, gang.seats[LAUNCHER], gated[LAUNCHER], hosts_at_start)
        )


def _is_vacant(site: Site, seat: Seat) -> bool:
    """Whether the pod would fit this moment. Seats that others are still waiting for do not count."""
    if site.bears(seat, Horizon.NOW):
        return True
    present = [other for other in site.seats if other.gang in (None, seat.gang) or other.pod]
    free = Counter(site.node.allocatable if site.node else {})
    for other in present:
        free.subtract(dict(other.member.shape.requests))
    shape = seat.member.shape
    clash = site.ports_taken(shape, Horizon.NOW, seat) or site.repels(seat.member, Horizon.NOW, seat)
    return not clash and all(free[resource] >= 0 for resource, _ in shape.requests)


def _workers_are_ready(round: Round, gang: Gang) -> bool:
    ready = sorted(pod.since for pod in ready_workers(round, gang))
    if len(ready) + len(gang.finished_slots()) >= gang.size:
        return True
    return len(ready) >= gang.minimum and round.reached(gang, ready[gang.minimum - 1] + STRAGGLER_PATIENCE)


def _hosts(round: Round, gang: Gang, launcher: Pod | None) -> str:
    job, pods = gang.job, sorted(ready_workers(round, gang), key=lambda pod: pod.slot)
    minimum = (launcher and launch_minimum(launcher.hosts)) or gang.grant.min_np
    return render_hosts(job.slots, minimum, (Host(job.host_name(pod.slot), pod.uid, pod.ip) for pod in pods))


def _release(round: Round, gang: Gang, seat: Seat, pod: Pod, hosts: str | None = None) -> Release:
    allowance = round.view.allowances.get(gang.key)
    flavor, tolerations = allowance.flavor(seat.slot == LAUNCHER) if allowance else ((), ())
    fence = _fence(round, gang, seat) + _shunned(round, gang) + flavor if pod.member.shape.unjudged else None
    return Release(pod, seat.node, (gang.job.queue, gang.pool), fence, tolerations, hosts)


def _fence(round: Round, gang: Gang, seat: Seat) -> Selector:
    """A pod whose constraints the planner cannot judge is not pinned, only kept in its pool and domain."""
    view, node, label = round.view, round.ledger.sites[seat.node].node, gang.job.required_topology
    if not seat.member.shape.amount(view.pools.resource(gang.pool)):
        return ()
    fence = view.pools[gang.pool].fence(round.ledger)
    if node and label and label in node.labels:
        fence += (Requirement(label, "In", (node.labels[label],)),)
    return fence


def _shunned(round: Round, gang: Gang) -> Selector:
    """Left to itself, the scheduler would send such a pod back to the node that has just failed it."""
    nodes = (round.ledger.site(name).node for name in sorted({*gang.avoid, *round.view.failing.verdicts}))
    names = tuple(node.labels.get(keys.HOSTNAME, node.name) for node in nodes if node)
    return (Requirement(keys.HOSTNAME, "NotIn", names),) if names else ()
