"""How clouds and autoscalers say that a node is about to go."""

from admission.model.keys import Json

KARPENTER = "karpenter.sh/disrupted"  # It can be on a node for as long as a pod there refuses to leave.
_TAINTS = {
    KARPENTER,
    "ToBeDeletedByClusterAutoscaler",
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/scheduled-maintenance",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "cloud.google.com/impending-node-termination",
    "remediator.kubernetes.azure.com/unschedulable",
    "remediator.aks.microsoft.com/unschedulable",
}
_AZURE_EVENTS = ("Preempt", "Terminate", "Redeploy", "Reboot")  # A Freeze lasts seconds, and ends no pod.


def _announces_end(condition: Json) -> bool:
    kind = condition["type"]
    if condition.get("status") != "True" or not kind.endswith("Scheduled"):
        return False
    said = f"{condition.get('reason')} {condition.get('message')}" if kind == "VMEventScheduled" else kind
    return any(event in said for event in _AZURE_EVENTS)


def termination_notice(spec: Json, status: Json) -> str:
    """The name of the taint or condition, if a node has one. Karpenter's comes last."""
    names = [taint["key"] for taint in spec.get("taints") or () if taint["key"] in _TAINTS]
    names += [condition["type"] for condition in status.get("conditions") or () if _announces_end(condition)]
    return str(min(names, key=KARPENTER.__eq__, default=""))
