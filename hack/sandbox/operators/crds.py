"""Just enough of each CRD: the real names, the defaults, and what server-side apply and pruning depend on."""

from sandbox.client import Json

_ANY = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def _list_by(key: str, **properties: Json) -> Json:
    item = _ANY | {"required": [key], "properties": {key: {"type": "string"}, **properties}}
    return {
        "type": "array",
        "items": item,
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": [key],
    }


def _crd(api_version: str, kind: str, spec: Json = _ANY, scope: str = "Namespaced") -> Json:
    (group, _, version), plural = api_version.partition("/"), f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": _ANY}}}
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": schema,
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [served],
        },
    }


_JOBSET = _ANY | {
    "properties": {"replicatedJobs": _list_by("name", replicas={"type": "integer", "default": 1})}
}
_TRAINJOB = {
    "type": "object",
    "properties": {
        **dict.fromkeys(("runtimeRef", "trainer", "initializer"), _ANY),
        "runtimePatches": _list_by("manager"),
        "suspend": {"type": "boolean", "default": False},
        "managedBy": {"type": "string", "default": "trainer.kubeflow.org/trainjob-controller"},
    },
}
_NAME = {"type": "string", "maxLength": 253, "pattern": r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"}
_POD_SET = {
    "type": "object",
    "required": ["count", "podTemplateRef"],
    "properties": {
        "count": {"type": "integer", "minimum": 1},
        "podTemplateRef": {"type": "object", "required": ["name"], "properties": {"name": _NAME}},
    },
}
PROVISIONING_REQUEST = _crd(
    "autoscaling.x-k8s.io/v1",
    "ProvisioningRequest",
    {
        "type": "object",
        "required": ["podSets", "provisioningClassName"],
        "properties": {
            "podSets": {"type": "array", "minItems": 1, "maxItems": 32, "items": _POD_SET},
            "provisioningClassName": _NAME,
        },
        "x-kubernetes-validations": [{"rule": "self == oldSelf"}],
    },
)
OF_OPERATOR = {
    "jobset": [_crd("jobset.x-k8s.io/v1alpha2", "JobSet", _JOBSET)],
    "training-operator": [_crd("kubeflow.org/v1", "PyTorchJob"), _crd("kubeflow.org/v1", "MPIJob")],
    "trainer": [
        _crd("trainer.kubeflow.org/v1alpha1", "TrainJob", _TRAINJOB),
        _crd("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", scope="Cluster"),
    ],
}
