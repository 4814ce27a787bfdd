"""Volumes and their claims, and what a pod's claims mean for where it may run.

The rules are the scheduler's, with one more that it leaves to the attach controller: a ReadWriteOnce volume
is on one node at a time.
"""

from collections import Counter
from collections.abc import Hashable, Iterable

from admission.model.claims import VOLUME, Claims
from admission.model.keys import Key
from admission.model.reasons import Reason
from admission.model.resource_quotas import usage_of_volume
from admission.model.rules import Sharing
from admission.model.selectors import NODE_NAME, Selector
from admission.model.shapes import Confinement, PodInfo
from admission.model.volumes import ZONE, CSIDriver, NodeDriver, StorageClass, Volume, VolumeClaim
from admission.planner.state.claim_needs import ClaimNeeds
from admission.planner.state.free_volumes import FreeVolumes
from admission.planner.state.tables import put

_SETTINGS = "storage classes and drivers"
_UNCLAIMED = "unclaimed volumes"
_EARLY = "ephemeral volumes that are placed before their pods"
_MANY_NODES = {"ReadWriteMany", "ReadOnlyMany"}


class Volumes:
    """Each `put` returns the keys, as in `ClaimNeeds.reads`, of what has changed."""

    def __init__(self) -> None:
        self._claims: dict[Key, VolumeClaim] = {}
        self._volumes: dict[str, Volume] = {}
        self._promised: dict[Key, str] = {}  # the volume that names each claim
        self._classes: dict[str, StorageClass] = {}
        self._drivers: dict[str, CSIDriver] = {}
        self._node_drivers: dict[str, tuple[NodeDriver, ...]] = {}
        self._installed = Counter[tuple[str, bool, tuple[str, ...]]]()  # name, has a limit, topology keys
        self._free = FreeVolumes()

    def put_claim(self, key: Key, claim: VolumeClaim | None) -> list[Hashable]:
        return [(VOLUME, key)] if put(self._claims, key, claim) else []

    def put_volume(self, name: str, volume: Volume | None) -> list[Hashable]:
        old = self._volumes.get(name)
        if not put(self._volumes, name, volume):
            return []
        changed: list[Hashable] = [("volume", name)]
        for each in filter(None, (old, volume)):
            if each.claimed_by:
                put(self._promised, each.claimed_by, name if each is volume else None)
                changed.append((VOLUME, each.claimed_by))
        return [*changed, _UNCLAIMED] if self._free.put(name, volume) else changed

    def put_class(self, name: str, storage_class: StorageClass | None) -> list[Hashable]:
        return [_SETTINGS] if put(self._classes, name, storage_class) else []

    def put_driver(self, name: str, driver: CSIDriver | None) -> list[Hashable]:
        return [_SETTINGS] if put(self._drivers, name, driver) else []

    def put_node_drivers(self, node: str, drivers: tuple[NodeDriver, ...] | None) -> list[Hashable]:
        before = set(self._installed)
        for sign, listed in ((-1, self._node_drivers.get(node, ())), (+1, drivers or ())):
            for each in listed:
                self._installed[each.name, each.most_volumes is not None, each.topology_keys] += sign
        self._installed = +self._installed
        put(self._node_drivers, node, drivers or None)
        return [_SETTINGS] if before != set(self._installed) else []

    # What claims need.

    def look_up(self, namespace: str, claims: Claims, users: Counter[str], needs: ClaimNeeds) -> None:
        """`users` counts the gang's pods that name each claim."""
        if claims.volumes or claims.ephemeral:
            needs.reads.add(_SETTINGS)
        for name in claims.volumes:
            label, key = f"{VOLUME} {name}", (namespace, name)
            needs.reads.add((VOLUME, key))
            claim = self._claims.get(key)
            if claim is None:
                needs.unusable(
                    f"there is no {label} in namespace {namespace}; create it, or correct claimName"
                )
            elif claim.deleted:
                needs.unusable(f"{label} is being deleted; create it again once it has gone, or name another")
            elif claim.lost:
                needs.unusable(f"{label} has lost its volume; {_see(label)}")
            elif "ReadWriteOncePod" in claim.modes and users[label] > 1:
                fix = "use a ReadWriteMany claim, or an ephemeral volume for each pod"
                needs.unusable(f"{label} is ReadWriteOncePod, but {users[label]} of its pods mount it; {fix}")
            else:
                self._shared(label, claim, claim.volume or self._promised.get(key), needs)
        for claim in claims.ephemeral:
            self._unbound("its ephemeral volume", claim, needs, shared=False)
            needs.created.update(usage_of_volume(self._class_of(claim)[0], claim.size))
        if needs.unbound:
            self._compete_for_volumes(namespace, users, needs)

    def _compete_for_volumes(self, namespace: str, users: Counter[str], needs: ClaimNeeds) -> None:
        """Each of a gang's claims needs a volume of its own, where none can be provisioned."""
        keys = ((namespace, each.removeprefix(f"{VOLUME} ")) for each in users)
        claims = (self._claims[key] for key in keys if key in self._claims and key not in self._promised)
        classes = Counter(self._class_of(each) for each in claims if not each.volume)
        for (name, storage), count in classes.items():
            if count > 1 and storage and not storage.provisioner:
                needs.cannot_judge("which free volumes several claims get")
                if count > self._free.count(name):
                    needs.unusable(
                        f"its {count} claims of class {name} need a PersistentVolume each; add more"
                    )

    def _shared(self, label: str, claim: VolumeClaim, name: str | None, needs: ClaimNeeds) -> None:
        if "ReadWriteOncePod" in claim.modes:
            needs.sharing.append(Sharing(label, None))
        if not name:
            self._unbound(label, claim, needs, shared=True)
            return
        needs.reads.add(("volume", name))
        volume = self._volumes.get(name)
        if volume is None:
            needs.unusable(
                f"there is no PersistentVolume {name} for {label}; restore it, or name another claim"
            )
            return
        if not claim.bound:
            needs.unbound.append(label)
            if claim.volume or not self._waits(claim):
                needs.blockers.append((Reason.INVALID, _not_bound(label)))
        needs.confinements.extend(Confinement(f"out of reach of {label}", terms) for terms in volume.reach)
        if not (volume.modes & _MANY_NODES or volume.network_filesystem) and self._attaches(volume.driver):
            needs.sharing.append(Sharing(label, NODE_NAME))
        self._attach(volume.driver, label, needs)

    def _unbound(self, label: str, claim: VolumeClaim, needs: ClaimNeeds, shared: bool) -> None:
        name, storage = self._class_of(claim)
        if shared and not self._waits(claim):
            needs.unusable(_not_bound(label))
            return
        needs.unbound.append(label)
        needs.reads.add(_UNCLAIMED)
        if storage is None:
            if name:
                needs.unusable(f"there is no StorageClass {name} for {label}; create it, or name another")
            elif self._free.reach(name, claim, needs):
                needs.cannot_judge(_EARLY)
            else:
                needs.unusable(f"{label} has no StorageClass, and no volume suits it; set storageClassName")
            return
        if not storage.waits_for_consumer:
            if storage.topologies:
                needs.cannot_judge(_EARLY)
            return
        if claim.selected_node:
            message = f"{label} is getting a volume near node {claim.selected_node}; {_see(label)}"
            needs.blockers.append((Reason.INVALID, message))
        terms = self._free.reach(name, claim, needs)
        if storage.provisioner:
            terms = (*terms, *(storage.topologies or [()]))
            self._attach(storage.provisioner, label if shared else "", needs)
            if self._drivers.get(storage.provisioner, CSIDriver()).reports_capacity:
                needs.cannot_judge("the free capacity of a CSI driver")
        elif not terms:
            needs.unusable(f"no available PersistentVolume of class {name} suits {label}; add one")
        elif not shared:
            needs.cannot_judge("the number of free volumes for its ephemeral claims")
        if all(terms):
            needs.confinements.append(Confinement(f"with no volume to be had for {label}", terms))
        if shared:
            needs.sharing.extend(self._first_pod_decides(label, claim, storage, terms))

    def _first_pod_decides(
        self, label: str, claim: VolumeClaim, storage: StorageClass, terms: Iterable[Selector]
    ) -> list[Sharing]:
        if not claim.modes & _MANY_NODES and self._attaches(storage.provisioner):
            return [Sharing(label, NODE_NAME)]
        if keys := {each.key for term in terms for each in term if each.operator == "In"}:
            return [Sharing(label, key) for key in sorted(keys)]
        keys = {key for name, _, own in self._installed if name == storage.provisioner for key in own}
        return (
            [Sharing(label, key, soft=True) for key in sorted(keys or {ZONE})] if storage.provisioner else []
        )

    def _class_of(self, claim: VolumeClaim) -> tuple[str, StorageClass | None]:
        name = claim.storage_class
        if name is None:
            defaults = ((c.default_since, n) for n, c in self._classes.items() if c.default_since is not None)
            name = max(defaults, default=("", ""))[1]
        return name, self._classes.get(name)

    def _waits(self, claim: VolumeClaim) -> bool:
        storage = self._classes.get(claim.storage_class or "")
        return bool(storage and storage.waits_for_consumer)

    def _attaches(self, driver: str | None) -> bool:
        return self._drivers.get(driver or "", CSIDriver()).attaches

    def _attach(self, driver: str | None, label: str, needs: ClaimNeeds) -> None:
        if driver and any(name == driver and limited for name, limited, _ in self._installed):
            needs.attachments.append((driver, label))

    # How many volumes a node can take.

    def room_for(self, info: PodInfo, node: str, present: list[PodInfo], most: int) -> int:
        """For how many such pods the node's CSI drivers can attach the volumes, beside those of `present`."""
        limits = {each.name: each.most_volumes for each in self._node_drivers.get(node, ())}
        mounts = sum(len(each.claims.volumes) + len(each.claims.ephemeral) for each in present)
        mounts += len(info.claims.volumes) + most * len(info.claims.ephemeral)
        if all(limit is None or mounts <= limit for limit in limits.values()):
            return most
        shared, own = set[tuple[str | None, str, str]](), Counter[str | None]()
        for (namespace, claims), pods in Counter((each.namespace, each.claims) for each in present).items():
            shared.update((self._driver_of(namespace, n), namespace, f"{VOLUME} {n}") for n in claims.volumes)
            for _, storage in map(self._class_of, claims.ephemeral):
                own[storage and storage.provisioner] += pods
        for driver in dict(info.shape.attachments):
            if (limit := limits.get(driver)) is not None:
                labels = [label for name, label in info.shape.attachments if name == driver]
                new = {(driver, info.namespace, label) for label in labels if label} - shared
                left = limit - own[driver] - sum(each[0] == driver for each in shared) - len(new)
                if "" in labels:
                    most = min(most, left // labels.count(""))
                elif new and left < 0:
                    return 0
        return max(0, most)

    def _driver_of(self, namespace: str, name: str) -> str | None:
        claim = self._claims.get((namespace, name))
        if claim and (volume := self._volumes.get(claim.volume)):
            return volume.driver
        storage = self._class_of(claim)[1] if claim else None
        return storage.provisioner if storage else None


def _see(label: str) -> str:
    return f"see `kubectl describe pvc {label.removeprefix(VOLUME).strip()}`"


def _not_bound(label: str) -> str:
    return f"{label} is not bound to a volume; {_see(label)}"
