"""Counts DRA devices like any other resource: what nodes offer, what pods hold, and what claims ask for.

A pod holds the devices that its claims were allocated, or until then what they ask for. A claim that several
pods share counts for the first of them. One that is allocated to no pod on a node is held by nobody.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import replace

from admission.model.claims import DEVICES, Claims
from admission.model.devices import DeviceClaim, DeviceId, DeviceSet
from admission.model.keys import Key
from admission.model.nodes import Node
from admission.model.pods import Pod
from admission.model.policies import CapacityPool
from admission.model.quantities import ONE, Amounts
from admission.model.reasons import Reason
from admission.model.resource_quotas import DEVICE_CLAIMS
from admission.model.rules import Sharing
from admission.model.selectors import NODE_NAME, Requirement
from admission.model.shapes import Confinement, Shape
from admission.planner.state.claim_needs import ClaimNeeds
from admission.planner.state.device_supply import DeviceSupply, SetFacts
from admission.planner.state.tables import enter, put

SETTINGS = "device classes"
_TEMPLATE = "ResourceClaimTemplate"


def _only_by_claim(resource: str) -> str:
    """A label that the planner gives to nodes."""
    return f"only by claim {resource}"


class Devices:
    """Each `put` that returns a list returns the keys, as in `ClaimNeeds.reads`, of what has changed."""

    def __init__(self) -> None:
        self.supply = DeviceSupply()
        self._served = True
        self._counted_as: dict[str, str] = {}  # by class: the resource of the pool that names it
        self._templates: dict[Key, DeviceClaim] = {}
        self._claims: dict[Key, DeviceClaim] = {}
        self._generated: dict[tuple[str, str], Key] = {}  # by pod's UID and its name for the claim
        self._allocated: dict[tuple[str, str], dict[Key, None]] = {}  # claims, by driver and pool
        self._pods: dict[Key, Pod] = {}  # those with claims and a node, as they were put
        self._pods_on: dict[str, dict[Key, None]] = {}
        self._node_of: dict[str, str] = {}  # by pod's UID
        self._users: dict[Key, dict[Key, None]] = {}  # of each shared claim, the first first
        self.changed: dict[str, None] = {}  # nodes whose pods or claims have

    # Events.

    def put_served(self, served: bool) -> list[Hashable]:
        before, self._served = self._served, served
        return [SETTINGS] if before != served else []

    def put_pools(self, pools: Iterable[CapacityPool], nodes: Iterable[str]) -> None:
        named = sorted(
            (pool for pool in pools if pool.device_class), key=lambda pool: pool.name, reverse=True
        )
        if (counted := {pool.device_class or "": pool.resource for pool in named}) != self._counted_as:
            self._counted_as = counted
            self.changed |= dict.fromkeys(nodes)
        for name in counted:
            self.supply.ask_for(DeviceSet(name))

    def put_class(self, name: str, selectors: tuple[str, ...] | None) -> list[Hashable]:
        if not self.supply.put_class(name, selectors):
            return []
        if name in self._counted_as:
            self.supply.ask_for(DeviceSet(name))
        return [SETTINGS]

    def put_template(self, key: Key, template: DeviceClaim | None) -> list[Hashable]:
        return [(_TEMPLATE, key)] if put(self._templates, key, template) else []

    def put_claim(self, key: Key, claim: DeviceClaim | None) -> list[Hashable]:
        old = self._claims.get(key)
        if not put(self._claims, key, claim):
            return []
        for each in filter(None, (old, claim)):
            if each.owner:
                put(self._generated, each.owner, key if each is claim else None)
                if node := self._node_of.get(each.owner[0]):
                    self.changed[node] = None
            for _, device in each.allocated or ():
                enter(self._allocated, device[:2], key, each is claim)
                self.changed |= dict.fromkeys(self.supply.nodes_of(device))
        self._note_users(key)
        return [(DEVICES, key)]

    def put_pod(self, key: Key, pod: Pod | None) -> list[Hashable]:
        claims = pod.info.claims if pod and pod.node and not pod.finished else None
        new = pod if claims and (claims.devices or claims.device_templates) else None
        old = self._pods.get(key)
        put(self._pods, key, new)
        if (old and (old.uid, old.node)) == (new and (new.uid, new.node)):
            return []
        shared = []
        for each in filter(None, (old, new)):
            enter(self._pods_on, node := each.node or "", key, each is new)
            put(self._node_of, each.uid, node if each is new else None)
            self.changed[node] = None
            for name in each.info.claims.devices:
                enter(self._users, claim := (each.namespace, name), key, each is new)
                self._note_users(claim)
                shared.append(claim)
        return [(DEVICES, claim) for claim in shared]

    def _note_users(self, claim: Key) -> None:
        if first := next(iter(self._users.get(claim, ())), None):
            self.changed[self._pods[first].node or ""] = None

    def take_changed(self, most: int) -> list[str]:
        return [self.changed.popitem()[0] for _ in range(min(most, len(self.changed)))]

    # What nodes offer, and who holds it.

    def complete(self, node: Node) -> Node:
        offers = self._amounts(dict(self.supply.on_node(node.name)).items())
        if not offers:
            return node
        only = (
            each for each in self._counted_as.values() if each in offers and not node.allocatable.get(each)
        )
        allocatable = node.allocatable | {r: max(n, node.allocatable.get(r, 0)) for r, n in offers.items()}
        return replace(
            node,
            allocatable=allocatable,
            labels={**node.labels, **dict.fromkeys(map(_only_by_claim, only), "")},
        )

    def _amounts(self, members: Iterable[tuple[DeviceSet, frozenset[DeviceId]]]) -> Counter[str]:
        by_resource: dict[str, set[DeviceId]] = {}
        for devices, ids in members:
            for resource in filter(None, (devices.resource, self._pool_resource(devices))):
                by_resource.setdefault(resource, set()).update(ids)
        return Counter({resource: len(ids) * ONE for resource, ids in by_resource.items() if ids})

    def _pool_resource(self, devices: DeviceSet) -> str | None:
        return None if devices.selectors else self._counted_as.get(devices.device_class)

    def _taken_from(
        self, devices: DeviceSet, within: Collection[DeviceSet], meets: Iterable[DeviceSet]
    ) -> list[str]:
        """The resources that a request takes from. Another class over a pool's devices is charged alike."""
        likeliest = (devices.whole_class, *sorted(within), *sorted(meets))
        charged = next(filter(None, map(self._pool_resource, likeliest)), None)
        selections = (each.resource for each in within if each.selectors)
        return sorted({devices.resource, devices.whole_class.resource, *selections, *filter(None, [charged])})

    def _amounts_of(self, claim: DeviceClaim, node: str) -> Counter[str]:
        if claim.allocated is not None:
            held = {device for _, device in claim.allocated}
            return self._amounts((devices, ids & held) for devices, ids in self.supply.on_node(node))
        amounts, here = Counter[str](), dict(self.supply.on_node(node))
        for alternatives in claim.requests:
            _, devices, number = next(
                (each for each in alternatives if each.devices in here), alternatives[0]
            )
            devices = devices if devices in here else devices.whole_class
            if ids := here.get(devices):
                within = [each for each, theirs in here.items() if ids <= theirs]
                meets = (each for each, theirs in here.items() if ids & theirs)
                amounts.update(
                    dict.fromkeys(self._taken_from(devices, within, meets), (number or len(ids)) * ONE)
                )
        return amounts

    def pods_on(self, node: str) -> list[Pod]:
        return [self._pods[key] for key in self._pods_on.get(node, ())]

    def with_devices(self, pod: Pod) -> Pod:
        if pod.key not in self._pods:
            return pod
        namespace, claims, amounts = pod.namespace, pod.info.claims, Counter[str]()
        shared = [(namespace, name) for name in claims.devices]
        own = [self._claims.get(key) for key in shared if next(iter(self._users[key])) == pod.key]
        for entry, template in claims.device_templates:
            generated = self._generated.get((pod.uid, entry))
            own.append(self._claims[generated] if generated else self._templates.get((namespace, template)))
        for claim in filter(None, own):
            amounts += self._amounts_of(claim, pod.node or "")
        return replace(pod, devices=tuple(sorted(amounts.items())))

    def held_by_nobody(self, node: str) -> tuple[Amounts, Amounts]:
        """What stays allocated, and what is about to be freed because its last pod has gone."""
        staying, leaving = Counter[str](), Counter[str]()
        for key in {key for pool in self.supply.pools_on(node) for key in self._allocated.get(pool, ())}:
            claim = self._claims[key]
            if not (claim.owner[0] in self._node_of if claim.owner else key in self._users):
                (leaving if claim.owner else staying).update(self._amounts_of(claim, node))
        return tuple(sorted(staying.items())), tuple(sorted(leaving.items()))

    # What claims need.

    def look_up(self, namespace: str, claims: Claims, users: Counter[str], needs: ClaimNeeds) -> None:
        """`users` counts the gang's pods that name each claim."""
        if not (claims.devices or claims.device_templates):
            return
        needs.reads.add(SETTINGS)
        if not self._served:
            needs.cannot_judge("DRA claims on a cluster without resource.k8s.io/v1")
            return
        wanted = [(DEVICES, name, self._claims) for name in claims.devices]
        for kind, name, table in wanted + [
            (_TEMPLATE, n, self._templates) for _, n in claims.device_templates
        ]:
            label, key = f"{kind} {name}", (namespace, name)
            needs.reads.add((kind, key))
            if (claim := table.get(key)) is None:
                needs.unusable(
                    f"there is no {label} in namespace {namespace}; create it, or correct the name"
                )
            elif kind == _TEMPLATE:
                needs.created.update({DEVICE_CLAIMS: ONE})
                self._ask(label, claim, 1, needs)
            elif claim.deleted:
                needs.unusable(f"{label} is being deleted; create it again once it has gone, or name another")
            else:
                self._share(label, key, claim, users[label], needs)

    def _share(self, label: str, key: Key, claim: DeviceClaim, users: int, needs: ClaimNeeds) -> None:
        if claim.allocated is not None:
            if claim.reach is not None:
                needs.confinements.append(Confinement(f"without the devices of {label}", claim.reach))
        elif self._ask(label, claim, 0 if key in self._users else users, needs):
            needs.sharing.append(Sharing(label, NODE_NAME))

    def _ask(self, label: str, claim: DeviceClaim, among: int, needs: ClaimNeeds) -> bool:
        """Adds each pod's part of the devices. Returns whether any of them are on a node."""
        needs.cannot_judge(*claim.unjudged)
        local = False
        for alternatives in claim.requests:
            for each in alternatives:
                if each.devices.device_class not in self.supply.classes:
                    problem = f"there is no DeviceClass {each.devices.device_class} for {label}"
                    needs.unusable(f"{problem}; install its driver, or correct the name")
            counted = [(each, self._count(each.devices, needs)) for each in alternatives]
            enough = (each for each in counted if each[1] and each[1][1].largest >= (each[0].number or 1))
            request, found = next(enough, counted[0])
            if found:
                local, (devices, facts) = True, found
                if facts.ready and devices.selectors and not facts.largest:
                    problem = f"no device of class {devices.device_class} passes the selectors of {label}"
                    needs.blockers.append((Reason.NEVER_FITS, f"{problem}; correct them, or add such nodes"))
                if among:
                    amount = (request.number or facts.largest or 1) * ONE // among
                    needs.take(self._taken_from(devices, facts.within, facts.meets), amount)
        return local

    def _count(self, asked: DeviceSet, needs: ClaimNeeds) -> tuple[DeviceSet, SetFacts] | None:
        """The devices asked for, if they can be counted, or else their whole class."""
        counted = None
        for devices in dict.fromkeys((asked.whole_class, asked)):
            needs.reads.add(devices)
            facts = self.supply.ask_for(devices)
            if facts is None or facts.remote:
                needs.cannot_judge("devices that are not part of a node" if facts else "a device selector")
                break
            if facts.overlapping:
                needs.cannot_judge("devices that share their hardware")
            if not facts.ready:
                needs.blockers.append((Reason.PENDING, "its devices are being counted"))
            counted = devices, facts
        return counted

    def problem_of(self, pool: CapacityPool) -> str | None:
        """With the class that it names."""
        name = pool.device_class or ""
        if name not in self.supply.classes:
            return "does not exist; install its driver, or correct the name"
        if DeviceSet(name) not in self.supply.facts():
            return "has a selector that Tidegate cannot evaluate; use a simpler one"
        other = self._counted_as[name]
        return None if other == pool.resource else f"another pool counts as {other}; use one resource for it"

    def plain_requests_of(self, shape: Shape) -> list[Confinement]:
        """A request under `resources` needs a device plugin, though DRA devices may count as the same."""
        asked = sorted(set(filter(shape.amount, self._counted_as.values())))
        return [
            Confinement(
                f"with {each} only for DRA claims", ((Requirement(_only_by_claim(each), "DoesNotExist"),),)
            )
            for each in asked
        ]
