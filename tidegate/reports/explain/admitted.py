"""An admitted job: its window, where its pods are, what it is waiting for, and why it is not larger."""

from collections.abc import Iterator

from admission.cluster.resources import QUEUE_POLICIES
from admission.model import keys
from admission.model.pods import LAUNCHER, Pod
from admission.model.reasons import Reason
from admission.model.times import format_duration
from admission.model.words import counted, listed
from admission.planner.actions.progress import starting_since
from admission.planner.actions.share import SMALL_GROWTH_DELAYS, WORTHWHILE
from admission.planner.diagnostics.reasons import Diagnoser
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Scenario
from admission.planner.view import View
from admission.runtimes.horovod.hosts import listed_uids
from tidegate.reports.explain import capacity
from tidegate.reports.snapshot import FOR_CAPACITY, Snapshot


def sections(snapshot: Snapshot, gang: Gang) -> dict[str, list[str]]:
    grant = gang.grant
    processes = f"{grant.min_np} to {grant.max_np} processes" if gang.job.elastic else "fixed"
    return {
        "window": [f"{processes}, on {counted(gang.size, 'worker')} in {capacity.where(grant.pool)}"],
        "needs": list(capacity.needs(gang)),
        "quota": list(capacity.quota(snapshot, gang)),
        "pods": pods(snapshot.view, gang),
        "deadline": list(_deadline(snapshot, gang)),
        "growth": list(_growth(snapshot, gang)) if gang.job.elastic else [],
    }


def pods(view: View, gang: Gang) -> list[str]:
    """One line for all the workers that are doing the same."""
    lines, by_doing = [], dict[str, list[Pod]]()
    for pod in sorted(gang.pods.values(), key=lambda pod: pod.slot):
        if pod.slot == LAUNCHER:
            lines.append(f"launcher {_doing(gang, pod)}{_where(view, pod)}")
        else:
            by_doing.setdefault(_doing(gang, pod), []).append(pod)
    if gang.admitted and not lines:
        lines.append("launcher not created yet")
    for doing, alike in by_doing.items():
        names = [f"worker-{pod.slot}{_where(view, pod)}" for pod in alike]
        lines.append(f"{counted(len(alike), 'worker')} {doing}: {listed(names, capacity.MOST)}")
    return lines


def _where(view: View, pod: Pod) -> str:
    if not pod.node:
        return ""
    node = view.cache.node_state(pod.node).node
    return f" on {pod.node} (a node that is not ready)" if node and not node.ready else f" on {pod.node}"


def _doing(gang: Gang, pod: Pod) -> str:
    launcher = gang.launcher_pod
    if pod.deadline is not None:
        return "leaving"
    if pod.finished:
        return pod.phase.lower()
    if pod.gated and pod.slot == LAUNCHER:
        return "held until the workers are ready"
    if pod.gated:
        running = gang.status.grant and gang.status.grant.running_at
        return "held until there is room" if running else "held until the whole gang can be placed"
    if not pod.bound:
        return "waiting for the scheduler" if pod.unschedulable_since is None else "refused by the scheduler"
    if not pod.ready:
        return "not ready" if pod.phase == "Running" else "starting"
    if pod.slot != LAUNCHER and launcher and launcher.hosts and pod.uid not in listed_uids(launcher.hosts):
        return "ready, but not on the host list"
    return "ready"


def _deadline(snapshot: Snapshot, gang: Gang) -> Iterator[str]:
    grant, policy = gang.grant, snapshot.view.policy(gang)
    if grant.running_at is None:
        due, unless, limit = starting_since(gang) + policy.start_timeout, "it is running", "startTimeout"
    elif grant.degraded_at is not None:
        due, unless, limit = grant.degraded_at + policy.recovery_timeout, "it is whole", "recoveryTimeout"
    else:
        return
    if QUEUE_POLICIES in snapshot.denied:
        yield f"requeued unless {unless} within its queue's {limit}"
    elif len(gang.pods) <= gang.minimum:
        yield f"requeued unless {unless} within its queue's {limit}, once mpi-operator has got to it"
    elif due > snapshot.now:
        yield f"requeued in {format_duration(due - snapshot.now)} unless {unless} by then ({limit})"
    else:
        yield f"its {limit} ran out {format_duration(snapshot.now - due)} ago; run `tidegate doctor`"


def _growth(snapshot: Snapshot, gang: Gang) -> Iterator[str]:
    policy, queue = snapshot.view.policy(gang), gang.job.queue
    if gang.size >= gang.job.max_workers:
        yield f"it has the most workers that its range allows; to go on, raise {keys.MAX_NP}"
    elif gang.status.reason is Reason.NOT_RESIZABLE:
        yield "none until its launcher is ready"
    elif gang.status.reason is Reason.RECOVERING:
        yield "none until it has its minimum again"
    elif policy.held:
        yield f"none while the stopPolicy of queue {queue} is {policy.stop_policy}"
    elif not policy.name and QUEUE_POLICIES not in snapshot.denied:
        yield f"none, because there is no QueuePolicy {queue} any more"
    elif not snapshot.sees_all(FOR_CAPACITY):
        yield f"up to {counted(gang.job.max_workers, 'worker')}, as quota and nodes come free"
    else:
        yield from _limits_to_growth(snapshot, gang)


def _limits_to_growth(snapshot: Snapshot, gang: Gang) -> Iterator[str]:
    view, policy, pool = snapshot.view, snapshot.view.policy(gang), gang.pool
    account, unit = view.usage(gang.job.queue, pool), gang.worker.shape.amount(view.pools.resource(pool))
    place, room = capacity.where(pool), capacity.room(view, gang, pool)
    if account not in view.usages_for(gang):
        yield f"none, because its queue has no quota in {place} any more"
    elif account.available(Scenario.NOW) < unit:
        yield f"none for now: one more worker would take its queue above its limit in {place}"
    elif not room:
        yield f"none for now: {place} has no room for another worker"
        yield from capacity.ruled_out(Diagnoser(view, snapshot.now), gang, pool)
    elif (left := gang.grant.resized_at + policy.grow_delay - snapshot.now) > 0:
        yield f"{place} has room for {room} more, but growDelay holds it for another {format_duration(left)}"
    else:
        yield f"{place} has room for {room} more, which it shares with waiting jobs and other elastic ones"
        if gang.grant.from_kueue:
            yield "each further worker also needs quota from Kueue"
        if label := gang.job.required_topology:
            yield f"it grows only within its present {label}"
        if room < WORTHWHILE * gang.size:
            yield f"so small a growth waits {SMALL_GROWTH_DELAYS} times growDelay after the last resize"
