"""What follows when a pod fails on a node: its gang goes elsewhere, and the node may get the blame.

After one failure the node is the gang's last resort, since a kubelet can lose a race. After two in a row
the gang avoids it. A failure that the job could have caused counts against the node only while the job
works on other nodes and has failed on no other, so that a broken job cannot close healthy nodes.
"""

from admission.model.hosts import ISOLATED, TROUBLES
from admission.model.pods import LAUNCHER, Pod
from admission.model.times import format_time
from admission.planner.decisions import Happening, Note
from admission.planner.gangs import Blame, Failure, Gang
from admission.planner.round import Round

AVOID_FOR = 300.0  # doubled by each further strike
LONGEST_AVOIDANCE = 3600.0
IN_A_ROW_WITHIN = 600.0  # of being allowed back
REMEMBER_FOR = 2 * 3600.0  # longer than any backoff

# The kubelet's reasons for rejecting a pod that the scheduler rightly sent to it.
_NODES_FAULT = ("UnexpectedAdmissionError", "OutOf", "NodeAffinity", "NodePorts", "InvalidNodeInfo")


def react_to_failures(round: Round, gang: Gang) -> None:
    """Takes in the pods that have failed, and dismisses the workers that the launcher cannot use."""
    for node in [node for node, each in gang.failures.items() if each.at + REMEMBER_FOR <= round.now]:
        del gang.failures[node]
    for pod in gang.just_failed:
        if failure := _failure_of(pod):
            record_failure(round, gang, pod, *failure)
    for seat in list(gang.workers()) if gang.unusable else ():
        if seat.pod and (trouble := gang.unusable.get(seat.pod.uid)) and _worth_moving(round, gang, seat.pod):
            blame = Blame.JOB if trouble == ISOLATED else Blame.EITHER
            record_failure(round, gang, seat.pod, TROUBLES[trouble], blame, strikes=2)
            message = f"removing worker {seat.pod.name} from node {seat.node}, because {TROUBLES[trouble]}"
            round.note(gang, Happening.WORKER_REPLACED, message)
            round.drop(gang, [seat])
            gang.lost += 1
    gang.just_failed, gang.unusable = (), {}
    blame_nodes(round, gang)


def what_ended(pod: Pod) -> str:
    code, word = pod.exit or (0, "")
    own = f"exit code {code}" if word in ("Error", "Completed", "") else word
    return (pod.kubelet_reason or pod.disruption or own)[:60]


def _failure_of(pod: Pod) -> tuple[str, Blame] | None:
    what = what_ended(pod)
    if what.startswith(_NODES_FAULT):
        return what, Blame.NODE
    if pod.slot == LAUNCHER and not pod.kubelet_reason and what != "StartError":
        return None  # It exits with whatever went wrong in the training.
    return what, Blame.JOB if what in ("OOMKilled", "DeadlineExceeded") else Blame.EITHER


def _worth_moving(round: Round, gang: Gang, pod: Pod) -> bool:
    """If ssh reaches none of the replacements either, the job is at fault, and Horovod will fail it."""
    if gang.unusable[pod.uid] != ISOLATED:
        return True
    gang.isolated_at = gang.isolated_at or round.now
    return pod.created + 1 < gang.isolated_at


def record_failure(round: Round, gang: Gang, pod: Pod, what: str, blame: Blame, strikes: int = 1) -> None:
    node, now = pod.node or "", round.now
    earlier = gang.failures.get(node)
    if not round.ledger.site(node).alive or (earlier and pod.uid in earlier.pods):
        return
    if strikes and earlier and now < earlier.at + _avoidance(earlier.strikes) + IN_A_ROW_WITHIN:
        strikes += earlier.strikes
    same_try = frozenset(each.uid for each in gang.pods.values() if each.node == node)
    gang.failures[node] = Failure(what, blame, now, strikes, same_try)
    if period := _avoidance(strikes):
        gang.avoid[node] = now + period
    round.drop(gang, [seat for seat in gang.seats.values() if seat.node == node and seat.pod is None])


def _avoidance(strikes: int) -> float:
    return min(LONGEST_AVOIDANCE, AVOID_FOR * 2.0 ** min(strikes - 2, 10)) if strikes >= 2 else 0


def blame_nodes(round: Round, gang: Gang) -> None:
    view = round.view
    for name, failure in gang.failures.items():
        node = round.ledger.site(name).node
        if failure.blame is not Blame.NODE and len(gang.failures) > 1:
            if view.failing.retract(name, gang.key):
                view.put_node(name, node)
        elif node and not failure.counted and _speaks_against(gang, name, failure):
            gang.failures[name] = failure._replace(counted=True)
            if view.failing.blame(name, gang.key, failure, len(round.ledger.sites)):
                view.put_node(name, node)
                until, said = view.failing.verdicts[name]
                message = f"{said}; all jobs avoid it until {format_time(until)}"
                round.change(gang).notes.append(Note(node, Happening.NODE_FAILING, message))


def _speaks_against(gang: Gang, node: str, failure: Failure) -> bool:
    if failure.blame is not Blame.EITHER:
        return failure.blame is Blame.NODE
    return any(seat.pod and seat.pod.ready and seat.node != node for seat in gang.workers())
