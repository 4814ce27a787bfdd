"""Says in one line why Tidegate cannot work in a cluster, before anything else fails obscurely."""

import asyncio
from dataclasses import replace

from admission.cluster.api import Api
from admission.cluster.errors import ClusterError
from admission.cluster.resources import CAPACITY_POOLS, MPIJOBS, QUEUE_POLICIES, Resource
from admission.model.keys import Json

# No command to paste: without the install's options, it would replace the image.
INSTALL = (
    "apply Tidegate's manifests with your install's options (--image, --webhook-url, --monitoring), "
    "or from your overlay if you use kustomize or cert-manager"
)
UPGRADE_OPERATOR = "upgrade mpi-operator and its CRD to 0.4 or later"
_SCHEMA_SECONDS = 3


class _OpenApi(Resource):
    """Getting this gives the schemas of a group and version. Unlike a CRD, every account may read them."""

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        return f"/openapi/v3{self.root}"


async def preflight(api: Api) -> None:
    if not await api.discover(MPIJOBS):
        if await api.discover(replace(MPIJOBS, api_version="kubeflow.org/v1")):
            raise ClusterError(
                "this cluster's MPIJob is training-operator's kubeflow.org/v1 (or an old mpi-operator's), "
                "and Tidegate needs kubeflow.org/v2beta1; replace that CRD by installing mpi-operator 0.4 "
                "or later"
            )
        raise ClusterError(
            "this cluster has no MPIJob CRD (kubeflow.org/v2beta1); install mpi-operator 0.4 or later"
        )
    if _drops(await _mpijob_schema(api), "spec", "runPolicy", "suspend"):
        raise ClusterError(
            "this cluster's mpi-operator is too old: its MPIJob has no spec.runPolicy.suspend, "
            f"so no job can be held back; {UPGRADE_OPERATOR}"
        )
    for res in (QUEUE_POLICIES, CAPACITY_POOLS):
        if not await api.discover(res):
            raise ClusterError(f"this cluster has no {res.kind} CRD ({res.api_version}); {INSTALL}")


async def _mpijob_schema(api: Api) -> Json:
    """Empty if it cannot be had, as in the first moments of a new CRD."""
    try:
        async with asyncio.timeout(_SCHEMA_SECONDS):
            document = await api.get(_OpenApi(MPIJOBS.api_version, MPIJOBS.kind, MPIJOBS.plural), "")
        return dict(document["components"]["schemas"]["org.kubeflow.v2beta1.MPIJob"])
    except (ClusterError, TimeoutError, KeyError):
        return {}


def _drops(schema: Json, *path: str) -> bool:
    """Whether a schema that describes the first of these fields has the API server prune the last."""
    for depth, name in enumerate(path):
        if name not in schema.get("properties", {}):
            return depth > 0 and not schema.get("x-kubernetes-preserve-unknown-fields")
        schema = schema["properties"][name]
    return False
