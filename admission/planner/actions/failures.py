"""What follows when a pod fails on a node: its gang goes elsewhere, and the node may get the blame.

After one failure the node is the gang's last resort, since a kubelet can lose a race. After two in a row
the gang avoids it. A broken job fails in the same ways, and must neither close healthy nodes nor evict its
way through the cluster.
"""

from admission.model.elastic import Complaint
from admission.model.pods import Pod
from admission.model.times import format_time
from admission.planner.cycle import Cycle
from admission.planner.decisions import EventReason
from admission.planner.state.failures import Failure, Mode
from admission.planner.state.gang import Gang

AVOID_AFTER = 2  # failures in a row
AVOID_FOR = 300.0  # doubled by each further one
LONGEST_AVOIDANCE = 3600.0
IN_A_ROW_WITHIN = 600.0  # of being allowed back

# The kubelet's reasons for rejecting a pod that the scheduler rightly sent to it.
_REJECTIONS = ("UnexpectedAdmissionError", "OutOf", "NodeAffinity", "NodePorts", "InvalidNodeInfo")


def react_to_failures(cycle: Cycle, gang: Gang) -> None:
    """Records the pods that have failed, and removes the workers that the job says it cannot use."""
    gang.failures.expire_failures(cycle.now)
    failed, complaints = gang.pod_events.take_failures()
    for ended in failed:
        if mode := _mode_of(gang, ended):
            _record(cycle, gang, ended, what_ended(ended), mode, counts_as=1)
    for assignment in list(gang.assignments.workers()) if complaints else ():
        pod = assignment.pod
        if pod and (complaint := complaints.get(pod.uid)) and _worth_moving(cycle, gang, pod, complaint):
            mode = Mode.OWN_FAULT if complaint.about_all else Mode.CRASHED
            _record(cycle, gang, pod, complaint.what, mode, counts_as=AVOID_AFTER)
            message = f"removing worker {pod.name} from node {assignment.node}, because {complaint.what}"
            cycle.post(gang, EventReason.WORKER_REPLACED, message)
            cycle.unassign(gang, [assignment])
            gang.assignments.count_loss()
    blame_nodes(cycle, gang)


def record_hang(cycle: Cycle, gang: Gang, pod: Pod, *, avoid: bool) -> None:
    """Without `avoid`, the node only becomes the gang's last resort."""
    _record(cycle, gang, pod, "a pod did not start in time", Mode.NOT_STARTED, AVOID_AFTER if avoid else 0)


def refusal_of(pod: Pod | None) -> str:
    """The scheduler's own words, to end a sentence with."""
    return f" (the scheduler: {pod.refusal})" if pod and pod.refusal and not pod.bound else ""


def what_ended(pod: Pod) -> str:
    code, word = pod.exit or (0, "")
    own = f"exit code {code}" if word in ("Error", "Completed", "") else word
    return (pod.kubelet_reason or pod.disruption or own)[:60]


def _mode_of(gang: Gang, pod: Pod) -> Mode | None:
    what = what_ended(pod)
    if what.startswith(_REJECTIONS):
        return Mode.REJECTED
    if what == "StartError":
        return Mode.NOT_STARTED
    if (pod.coordinator or gang.job.coordinator is None) and not pod.kubelet_reason:
        return None  # It exits with whatever went wrong in the training.
    return Mode.OWN_FAULT if what in ("OOMKilled", "DeadlineExceeded") else Mode.CRASHED


def _worth_moving(cycle: Cycle, gang: Gang, pod: Pod, complaint: Complaint) -> bool:
    """If the job can use none of the replacements either, it is at fault, and its runtime will fail it."""
    return not complaint.about_all or pod.created + 1 < gang.failures.isolated_since(cycle.now)


def _record(cycle: Cycle, gang: Gang, pod: Pod, what: str, mode: Mode, counts_as: int) -> None:
    node, now, streak = pod.node or "", cycle.now, counts_as
    earlier = gang.failures.by_node.get(node)
    if not cycle.cache.node_state(node).alive or (earlier and pod.uid in earlier.pods):
        return
    if streak and earlier and now < earlier.at + _avoidance(earlier.streak) + IN_A_ROW_WITHIN:
        streak += earlier.streak
    same_try = frozenset(each.uid for each in gang.pods.values() if each.node == node)
    failure = Failure(what, mode, pod.position.pod_set, now, streak, same_try)
    gang.failures.record(node, failure, _avoidance(streak))
    cycle.cluster.failing.track(gang)
    cycle.unassign(gang, (each for each in gang.assignments.planned() if each.node == node))


def _avoidance(streak: int) -> float:
    beyond = streak - AVOID_AFTER
    return min(LONGEST_AVOIDANCE, AVOID_FOR * 2.0 ** min(beyond, 10)) if beyond >= 0 else 0


def blame_nodes(cycle: Cycle, gang: Gang) -> None:
    """Weighs each of a gang's failures again, since how it does on other nodes can tell either way."""
    cluster, failures = cycle.cluster, gang.failures.by_node
    for name, failure in failures.items():
        ready = (pod for pod in gang.assignments.pods() if pod.ready and pod.node not in failures)
        elsewhere = {pod.node for pod in ready if pod.position.pod_set == failure.pod_set}
        worked_on = max(failure.worked_on, len(elsewhere))
        counts = _speaks_against_node(failure.mode, len(failures), worked_on)
        gang.failures.record(name, failure._replace(worked_on=worked_on, counted=counts))
        node = cycle.cache.node_state(name).node
        if node is None or (counts and failure.counted):
            continue
        if not counts:
            if len(failures) > 1:
                cluster.failing.retract(name, gang.key)
        elif cluster.failing.blame(name, gang.key, failure, len(cycle.cache.nodes)):
            until, said = cluster.failing.verdicts[name]
            message = f"{said}; all jobs avoid it until {format_time(until)}"
            cycle.post(gang, EventReason.NODE_FAILING, message, about=node)
        cluster.apply_verdict(name)


def _speaks_against_node(mode: Mode, failed_on: int, worked_on: int) -> bool:
    match mode:
        case Mode.REJECTED:
            return failed_on == 1 or worked_on > 0
        case Mode.NOT_STARTED:  # A volume that only one node can mount hangs on all the others.
            return failed_on <= worked_on
        case Mode.CRASHED:  # One rank's bug follows that rank from node to node.
            return failed_on == 1 and worked_on > 0
    return False
