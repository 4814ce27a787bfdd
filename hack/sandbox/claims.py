"""Builders for volumes, DRA devices, the claims on them, and ResourceQuotas."""

from collections.abc import Mapping, Sequence

from sandbox.builders import manifest
from sandbox.client import Json

CSI_DRIVER = "fs.example.com"
GPU_CLASS = "gpu.example.com"
DRA = "resource.k8s.io/v1"


def _in(namespace: str, item: Json) -> Json:
    item["metadata"]["namespace"] = namespace
    return item


def resource_quota(name: str, hard: Mapping[str, object], namespace: str = "default", **spec: object) -> Json:
    return _in(namespace, manifest("v1", "ResourceQuota", name, spec={"hard": dict(hard)} | spec))


def disruption_budget(name: str, labels: Mapping[str, str], allowed: int = 0) -> Json:
    spec, status = {"selector": {"matchLabels": dict(labels)}}, {"disruptionsAllowed": allowed}
    return _in("default", manifest("policy/v1", "PodDisruptionBudget", name, spec=spec, status=status))


def _terms(labels: Mapping[str, str]) -> Json:
    expressions = [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]
    return {"nodeSelectorTerms": [{"matchExpressions": expressions}]}


def volume(
    name: str, mode: str = "ReadWriteMany", on: Mapping[str, str] | None = None, **spec: object
) -> Json:
    """`on` are the labels of the nodes that can reach it."""
    own: Json = {"capacity": {"storage": "1Ti"}, "accessModes": [mode]}
    own |= {} if "nfs" in spec else {"csi": {"driver": CSI_DRIVER, "volumeHandle": name}}
    own |= {"nodeAffinity": {"required": _terms(on)}} if on else {}
    return manifest("v1", "PersistentVolume", name, spec=own | spec, status={"phase": "Available"})


def claim_spec(mode: str = "ReadWriteMany", storage_class: str = "") -> Json:
    return {
        "accessModes": [mode],
        "storageClassName": storage_class,
        "resources": {"requests": {"storage": "1Gi"}},
    }


def volume_claim(
    name: str, mode: str = "ReadWriteMany", storage_class: str = "", namespace: str = "default"
) -> Json:
    return _in(namespace, manifest("v1", "PersistentVolumeClaim", name, spec=claim_spec(mode, storage_class)))


def bound_claim(
    name: str,
    mode: str = "ReadWriteMany",
    on: Mapping[str, str] | None = None,
    namespace: str = "default",
    **spec: object,
) -> tuple[Json, Json]:
    """A volume and its claim, bound already as far as the scheduler can tell."""
    claim, volume_name = volume_claim(name, mode, namespace=namespace), f"{namespace}-{name}"
    claim["spec"]["volumeName"] = volume_name
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return volume(volume_name, mode, on, **spec), claim


def storage_class(
    name: str, provisioner: str = CSI_DRIVER, only: Mapping[str, Sequence[str]] | None = None
) -> Json:
    """One that waits for the first consumer. `only` are its allowed topologies."""
    body: Json = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    if only:
        expressions = [{"key": key, "values": list(values)} for key, values in only.items()]
        body["allowedTopologies"] = [{"matchLabelExpressions": expressions}]
    return manifest("storage.k8s.io/v1", "StorageClass", name, **body)


def csi_node(node: str, most_volumes: int) -> Json:
    driver = {"name": CSI_DRIVER, "nodeID": node, "allocatable": {"count": most_volumes}}
    return manifest("storage.k8s.io/v1", "CSINode", node, spec={"drivers": [driver]})


def mounting(*claims: str | Json) -> Json:
    """The part of a pod spec. A claim's spec in place of a name makes an ephemeral volume."""
    sources = (
        {"persistentVolumeClaim": {"claimName": each}}
        if isinstance(each, str)
        else {"ephemeral": {"volumeClaimTemplate": {"spec": each}}}
        for each in claims
    )
    return {"volumes": [{"name": f"v{number}"} | source for number, source in enumerate(sources)]}


def _selectors(*expressions: str) -> list[Json]:
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name: str = GPU_CLASS, kind: str = "gpu") -> Json:
    expression = f"device.driver == '{GPU_CLASS}' && device.attributes['{GPU_CLASS}'].type == '{kind}'"
    return manifest(DRA, "DeviceClass", name, spec={"selectors": _selectors(expression)})


def device(
    name: str, kind: str = "gpu", model: str = "H100", memory: str = "80Gi", version: str = "1.2.3"
) -> Json:
    attributes = {"type": {"string": kind}, "model": {"string": model}, "driverVersion": {"version": version}}
    return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": memory}}}


def resource_slice(node: str, devices: Sequence[Json] | int = 8, generation: int = 1) -> Json:
    listed = [device(f"gpu-{n}") for n in range(devices)] if isinstance(devices, int) else devices
    pool = {"name": node, "generation": generation, "resourceSliceCount": 1}
    spec = {"driver": GPU_CLASS, "nodeName": node, "pool": pool, "devices": listed}
    return manifest(DRA, "ResourceSlice", f"{node}-{generation}", spec=spec)


def device_request(count: int | None = 1, *selectors: str, of: str = GPU_CLASS) -> Json:
    """The spec of a claim. A count of None asks for all."""
    how_many = {"allocationMode": "All"} if count is None else {"count": count}
    exactly = {"deviceClassName": of, "selectors": _selectors(*selectors)} | how_many
    return {"devices": {"requests": [{"name": "gpus", "exactly": exactly}]}}


def device_claim(name: str, spec: Json, namespace: str = "default") -> Json:
    return _in(namespace, manifest(DRA, "ResourceClaim", name, spec=spec))


def device_template(name: str, spec: Json, namespace: str = "default") -> Json:
    return _in(namespace, manifest(DRA, "ResourceClaimTemplate", name, spec={"spec": spec}))


def claiming(name: str, *, shared: bool = False) -> Json:
    """The part of a pod spec."""
    return {
        "resourceClaims": [
            {"name": "gpus", "resourceClaimName" if shared else "resourceClaimTemplateName": name}
        ]
    }
