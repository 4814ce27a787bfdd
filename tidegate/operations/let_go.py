"""Withdraws what Tidegate has asked of autoscalers, for when no controller is left to do so."""

from admission.capacity.autoscaler.marks import letting_go, marks_on
from admission.cluster.api import Api
from admission.cluster.errors import ApiError
from admission.cluster.resources import NODES, POD_TEMPLATES, PODS, PROVISIONING_REQUESTS
from admission.model import keys
from tidegate.kubectl import list_if_allowed


async def let_go_of_nodes(api: Api) -> str | None:
    """Returns a warning, if something remains."""
    try:
        for node in await list_if_allowed(api, NODES, None) or ():
            if patch := letting_go(marks_on(node)):
                await api.patch(NODES, node["metadata"]["name"], patch)
        for kind in (PODS, PROVISIONING_REQUESTS, POD_TEMPLATES):
            namespace = keys.NAMESPACE if kind is PODS else None
            for item in await list_if_allowed(api, kind, namespace, labels=keys.NODE_REQUEST) or ():
                await api.delete(kind, item["metadata"]["name"], item["metadata"]["namespace"])
    except ApiError as error:
        return (
            f"some nodes may still be kept or asked for: {error}; run this again as a cluster administrator"
        )
    return None
