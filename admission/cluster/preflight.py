"""Says in one line why Tidegate cannot work in a cluster, before anything else fails obscurely."""

import asyncio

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
    if await api.discover(MPIJOBS) and await drops_field(api, MPIJOBS, "spec", "runPolicy", "suspend"):
        raise ClusterError(
            "this cluster's mpi-operator is too old: its MPIJob has no spec.runPolicy.suspend, "
            f"so no job can be held back; {UPGRADE_OPERATOR}"
        )
    for res in (QUEUE_POLICIES, CAPACITY_POOLS):
        if not await api.discover(res):
            raise ClusterError(f"this cluster has no {res.kind} CRD ({res.api_version}); {INSTALL}")


async def drops_field(api: Api, res: Resource, *path: str) -> bool:
    """False if the schema cannot be had, as in the first moments of a new CRD."""
    name = ".".join([*reversed(res.group.split(".")), res.api_version.rpartition("/")[2], res.kind])
    try:
        async with asyncio.timeout(_SCHEMA_SECONDS):
            document = await api.get(_OpenApi(res.api_version, res.kind, res.plural), "")
        return _drops(document["components"]["schemas"][name], *path)
    except (ClusterError, TimeoutError, KeyError):
        return False


def _drops(schema: Json, *path: str) -> bool:
    """Whether a schema that describes the first of these fields has the API server prune the last."""
    for depth, name in enumerate(path):
        if name not in schema.get("properties", {}):
            return depth > 0 and not schema.get("x-kubernetes-preserve-unknown-fields")
        schema = schema["properties"][name]
    return False
