"""Volume claims, and the objects that say from which nodes each can be used."""

from typing import NamedTuple

from admission.model.keys import Json
from admission.model.quantities import clamped
from admission.model.selectors import Labels, Requirement, Selector, parse_node_terms, parse_selector

ZONE = "topology.kubernetes.io/zone"
_OLD_LABELS = {
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
_ZONE_LABELS = (*_OLD_LABELS, *_OLD_LABELS.values())
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_NETWORK_FILESYSTEMS = ("nfs", "cephfs", "glusterfs", "azureFile")


class VolumeClaim(NamedTuple):
    storage_class: str | None  # None takes the default class
    modes: frozenset[str]
    size: int
    block: bool = False
    selector: Selector = ()
    volume: str = ""
    bound: bool = False
    selected_node: str | None = None  # for which a volume is being provisioned
    deleted: bool = False
    lost: bool = False  # Its volume has gone, or is bound to another claim.


class Volume(NamedTuple):
    storage_class: str
    modes: frozenset[str]
    size: int
    block: bool
    labels: Labels
    reach: tuple[tuple[Selector, ...], ...]  # A node must match one term of each of these.
    driver: str | None  # if it is a CSI volume
    network_filesystem: bool
    claimed_by: tuple[str, str] | None
    available: bool

    def suits(self, claim: VolumeClaim) -> bool:
        """Leaving its size aside."""
        return self.block == claim.block and self.modes >= claim.modes


class StorageClass(NamedTuple):
    provisioner: str | None  # None if its volumes are made by hand
    waits_for_consumer: bool
    topologies: tuple[Selector, ...] = ()
    default_since: str | None = None  # Of several default classes, the newest counts.


class CSIDriver(NamedTuple):
    attaches: bool = True
    reports_capacity: bool = False


class NodeDriver(NamedTuple):
    """One CSI driver on one node."""

    name: str
    most_volumes: int | None
    topology_keys: tuple[str, ...]


def parse_volume_claim(claim: Json) -> VolumeClaim:
    """Also reads the template of an ephemeral volume."""
    metadata, spec = claim.get("metadata") or {}, claim.get("spec") or {}
    annotations = metadata.get("annotations") or {}
    return VolumeClaim(
        storage_class=annotations.get(_OLD_CLASS, spec.get("storageClassName")),
        modes=frozenset(spec.get("accessModes") or ()),
        size=clamped(((spec.get("resources") or {}).get("requests") or {}).get("storage", 0)),
        block=spec.get("volumeMode") == "Block",
        selector=parse_selector(spec.get("selector") or {}),
        volume=spec.get("volumeName") or "",
        bound=bool(spec.get("volumeName")) and "pv.kubernetes.io/bind-completed" in annotations,
        selected_node=annotations.get("volume.kubernetes.io/selected-node"),
        deleted=bool(metadata.get("deletionTimestamp")),
        lost=(claim.get("status") or {}).get("phase") == "Lost",
    )


def _zone_terms(key: str, value: str) -> tuple[Selector, ...]:
    """A node with no zone label at all may use any volume."""
    zones = tuple(each.strip() for each in value.split("__"))
    terms = [(Requirement(key, "In", zones),), tuple(Requirement(k, "DoesNotExist") for k in _ZONE_LABELS)]
    if key in _OLD_LABELS:
        terms.append((Requirement(key, "DoesNotExist"), Requirement(_OLD_LABELS[key], "In", zones)))
    return tuple(terms)


def parse_volume(volume: Json) -> Volume:
    metadata, spec = volume["metadata"], volume.get("spec") or {}
    labels, claim = metadata.get("labels") or {}, spec.get("claimRef")
    reach = [_zone_terms(key, labels[key]) for key in _ZONE_LABELS if labels.get(key)]
    if (terms := parse_node_terms((spec.get("nodeAffinity") or {}).get("required"))) is not None:
        reach.append(terms)
    phase = (volume.get("status") or {}).get("phase")
    return Volume(
        storage_class=(metadata.get("annotations") or {}).get(_OLD_CLASS, spec.get("storageClassName") or ""),
        modes=frozenset(spec.get("accessModes") or ()),
        size=clamped((spec.get("capacity") or {}).get("storage", 0)),
        block=spec.get("volumeMode") == "Block",
        labels=labels,
        reach=tuple(reach),
        driver=(spec.get("csi") or {}).get("driver"),
        network_filesystem=any(kind in spec for kind in _NETWORK_FILESYSTEMS),
        claimed_by=(claim.get("namespace", ""), claim.get("name", "")) if claim else None,
        available=phase == "Available" and not metadata.get("deletionTimestamp"),
    )


def parse_storage_class(item: Json) -> StorageClass:
    metadata, provisioner = item["metadata"], item.get("provisioner")
    marks = (f"storageclass.{stage}kubernetes.io/is-default-class" for stage in ("", "beta."))
    default = any((metadata.get("annotations") or {}).get(mark) == "true" for mark in marks)
    topologies = (each.get("matchLabelExpressions") or () for each in item.get("allowedTopologies") or ())
    return StorageClass(
        None if provisioner == "kubernetes.io/no-provisioner" else provisioner,
        item.get("volumeBindingMode") == "WaitForFirstConsumer",
        tuple(tuple(Requirement(e["key"], "In", tuple(e["values"])) for e in term) for term in topologies),
        metadata.get("creationTimestamp", "") if default else None,
    )


def parse_csi_driver(driver: Json) -> CSIDriver:
    spec = driver.get("spec") or {}
    return CSIDriver(spec.get("attachRequired") is not False, bool(spec.get("storageCapacity")))


def parse_csi_node(node: Json) -> tuple[NodeDriver, ...]:
    return tuple(
        NodeDriver(
            each["name"], (each.get("allocatable") or {}).get("count"), tuple(each.get("topologyKeys") or ())
        )
        for each in (node.get("spec") or {}).get("drivers") or ()
    )
