"""What follows when a pod fails on a node: its gang goes elsewhere, and the node may get the blame.

After one failure the node is the gang's last resort, since a kubelet can lose a race. After two in a row
the gang avoids it. A broken job fails in the same ways, and must neither close healthy nodes nor evict its
way through the cluster.
"""

from admission.model.pods import LAUNCHER, Pod
from admission.model.times import format_time
from admission.planner.cycle import Cycle
from admission.planner.decisions import Event, EventReason
from admission.planner.state.gang import Failure, Gang, Mode
from admission.runtimes.horovod.hosts import ISOLATED, TROUBLES

AVOID_FOR = 300.0  # doubled by each further strike
LONGEST_AVOIDANCE = 3600.0
IN_A_ROW_WITHIN = 600.0  # of being allowed back
REMEMBER_FOR = 2 * 3600.0  # longer than any backoff
NO_EVICTIONS_FOR = 3600.0

# The kubelet's reasons for rejecting a pod that the scheduler rightly sent to it.
_REJECTIONS = ("UnexpectedAdmissionError", "OutOf", "NodeAffinity", "NodePorts", "InvalidNodeInfo")


def react_to_failures(cycle: Cycle, gang: Gang) -> None:
    """Takes in the pods that have failed, and dismisses the workers that the launcher cannot use."""
    for node in [node for node, each in gang.failures.items() if each.at + REMEMBER_FOR <= cycle.now]:
        del gang.failures[node]
    for pod in gang.just_failed:
        if failure := _failure_of(pod):
            record_failure(cycle, gang, pod, *failure)
    for assignment in list(gang.workers()) if gang.unusable else ():
        if (
            assignment.pod
            and (trouble := gang.unusable.get(assignment.pod.uid))
            and _worth_moving(cycle, gang, assignment.pod)
        ):
            mode = Mode.OWN_FAULT if trouble == ISOLATED else Mode.CRASHED
            record_failure(cycle, gang, assignment.pod, TROUBLES[trouble], mode, strikes=2)
            message = f"removing worker {assignment.pod.name} from node {assignment.node}, "
            message += f"because {TROUBLES[trouble]}"
            cycle.note(gang, EventReason.WORKER_REPLACED, message)
            cycle.drop(gang, [assignment])
            gang.lost += 1
    gang.just_failed, gang.unusable = (), {}
    blame_nodes(cycle, gang)


def what_ended(pod: Pod) -> str:
    code, word = pod.exit or (0, "")
    own = f"exit code {code}" if word in ("Error", "Completed", "") else word
    return (pod.kubelet_reason or pod.disruption or own)[:60]


def _failure_of(pod: Pod) -> tuple[str, Mode] | None:
    what = what_ended(pod)
    if what.startswith(_REJECTIONS):
        return what, Mode.REJECTED
    if what == "StartError":
        return what, Mode.NOT_STARTED
    if pod.slot == LAUNCHER and not pod.kubelet_reason:
        return None  # It exits with whatever went wrong in the training.
    return what, Mode.OWN_FAULT if what in ("OOMKilled", "DeadlineExceeded") else Mode.CRASHED


def _worth_moving(cycle: Cycle, gang: Gang, pod: Pod) -> bool:
    """If ssh reaches none of the replacements either, the job is at fault, and Horovod will fail it."""
    if gang.unusable[pod.uid] != ISOLATED:
        return True
    gang.isolated_at = gang.isolated_at or cycle.now
    return pod.created + 1 < gang.isolated_at


def record_failure(cycle: Cycle, gang: Gang, pod: Pod, what: str, mode: Mode, strikes: int = 1) -> None:
    node, now = pod.node or "", cycle.now
    earlier = gang.failures.get(node)
    if not cycle.cache.node_state(node).alive or (earlier and pod.uid in earlier.pods):
        return
    if strikes and earlier and now < earlier.at + _avoidance(earlier.strikes) + IN_A_ROW_WITHIN:
        strikes += earlier.strikes
    same_try = frozenset(each.uid for each in gang.pods.values() if each.node == node)
    gang.failures[node] = Failure(what, mode, pod.slot == LAUNCHER, now, strikes, same_try)
    cycle.view.failing.track(gang)
    if period := _avoidance(strikes):
        gang.avoid[node] = now + period
        if now < gang.evicted_others_at + NO_EVICTIONS_FOR:
            gang.no_evictions_until = now + NO_EVICTIONS_FOR
    cycle.drop(
        gang,
        [
            assignment
            for assignment in gang.assignments.values()
            if assignment.node == node and assignment.pod is None
        ],
    )


def record_hang(cycle: Cycle, gang: Gang, pod: Pod, strikes: int) -> None:
    record_failure(cycle, gang, pod, "a pod did not start in time", Mode.NOT_STARTED, strikes)


def _avoidance(strikes: int) -> float:
    return min(LONGEST_AVOIDANCE, AVOID_FOR * 2.0 ** min(strikes - 2, 10)) if strikes >= 2 else 0


def blame_nodes(cycle: Cycle, gang: Gang) -> None:
    """Weighs each of a gang's failures again, since what it does elsewhere can tell either way."""
    view = cycle.view
    for name, failure in gang.failures.items():
        ready = (
            s for s in gang.assignments.values() if s.pod and s.pod.ready and s.node not in gang.failures
        )
        elsewhere = {
            assignment.node for assignment in ready if (assignment.slot == LAUNCHER) == failure.launcher
        }
        worked_on = max(failure.worked_on, len(elsewhere))
        counts = _speaks_against_node(failure.mode, len(gang.failures), worked_on)
        gang.failures[name] = failure._replace(worked_on=worked_on, counted=counts)
        node = cycle.cache.node_state(name).node
        if node is None or (counts and failure.counted):
            continue
        if not counts:
            if len(gang.failures) > 1:
                view.failing.retract(name, gang.key)
        elif view.failing.blame(name, gang.key, failure, len(cycle.cache.nodes)):
            until, said = view.failing.verdicts[name]
            message = f"{said}; all jobs avoid it until {format_time(until)}"
            cycle.change(gang).notes.append(Event(node, EventReason.NODE_FAILING, message))
        view.put_node(name, node)


def _speaks_against_node(mode: Mode, failed_on: int, worked_on: int) -> bool:
    match mode:
        case Mode.REJECTED:
            return failed_on == 1 or worked_on > 0
        case Mode.NOT_STARTED:  # A volume that only one node can mount hangs on all the others.
            return failed_on <= worked_on
        case Mode.CRASHED:  # One rank's bug follows that rank from node to node.
            return failed_on == 1 and worked_on > 0
    return False
