"""Dynamic resource allocation: the devices that nodes offer, their classes, and claims on them."""

from hashlib import sha256
from sys import intern
from typing import NamedTuple

import orjson

from admission.model.keys import Json
from admission.model.selectors import Selector, parse_node_terms

DeviceId = tuple[str, str, str]  # driver, pool and name


class DeviceSet(NamedTuple):
    """The devices of a class that also pass some CEL selectors. The planner counts each set as a resource."""

    device_class: str
    selectors: tuple[str, ...] = ()

    @property
    def resource(self) -> str:
        """No real resource has a space in its name."""
        which = (
            f" (selection {sha256(repr(self.selectors).encode()).hexdigest()[:8]})" if self.selectors else ""
        )
        return f"{self.device_class} devices{which}"

    @property
    def whole_class(self) -> "DeviceSet":
        return DeviceSet(self.device_class)


def is_device_set(resource: str) -> bool:
    return " " in resource


class Device(NamedTuple):
    name: str
    properties: str  # what selectors see, as JSON, which is compact, and is seldom read
    overlaps: bool = False  # It shares its hardware with other devices, or can be allocated many times.


class ResourceSlice(NamedTuple):
    driver: str
    pool: str
    generation: int
    node: str  # empty for devices that are not part of one node
    devices: tuple[Device, ...]


class Alternative(NamedTuple):
    name: str  # as an allocation names the request
    devices: DeviceSet
    number: int | None  # None is all that the node has


class DeviceClaim(NamedTuple):
    """A ResourceClaim, or a template for one."""

    requests: tuple[tuple[Alternative, ...], ...]
    unjudged: tuple[str, ...] = ()
    owner: tuple[str, str] | None = None  # the UID of the pod that it was made for, and its name in that pod
    allocated: tuple[tuple[str, DeviceId], ...] | None = None  # each device, after the name of its request
    reach: tuple[Selector, ...] | None = None  # the nodes from which those can be used
    deleted: bool = False


def _selectors(parent: Json) -> tuple[str, ...]:
    return tuple(each["cel"]["expression"] for each in parent.get("selectors") or () if each.get("cel"))


def parse_device_class(item: Json) -> tuple[str, ...]:
    return _selectors(item.get("spec") or {})


def _device(device: Json) -> Device:
    shareable = bool(device.get("allowMultipleAllocations"))
    properties = orjson.dumps(
        [device.get("attributes") or {}, device.get("capacity") or {}, shareable]
    ).decode()
    return Device(intern(device["name"]), properties, shareable or bool(device.get("consumesCounters")))


def parse_resource_slice(item: Json) -> ResourceSlice:
    """A tainted device is left out."""
    spec = item["spec"]
    devices = tuple(
        _device(each)
        for each in spec.get("devices") or ()
        if all(taint.get("effect") == "None" for taint in each.get("taints") or ())
    )
    pool = spec["pool"]
    return ResourceSlice(
        intern(spec["driver"]), pool["name"], pool["generation"], spec.get("nodeName") or "", devices
    )


def _alternative(name: str, request: Json) -> Alternative:
    number = None if request.get("allocationMode") == "All" else request.get("count") or 1
    return Alternative(name, DeviceSet(request["deviceClassName"], _selectors(request)), number)


def _claim(spec: Json) -> DeviceClaim:
    devices, requests, unjudged = spec.get("devices") or {}, [], []
    for request in devices.get("requests") or ():
        name, exactly = request["name"], request.get("exactly")
        if exactly is None:
            options = request.get("firstAvailable") or ()
            requests.append(tuple(_alternative(f"{name}/{each['name']}", each) for each in options))
            unjudged.append("firstAvailable in a device request")
        elif not exactly.get("adminAccess"):  # That takes nothing from anybody.
            requests.append((_alternative(name, exactly),))
    if devices.get("constraints"):
        unjudged.append("constraints between devices")
    return DeviceClaim(tuple(filter(None, requests)), tuple(dict.fromkeys(unjudged)))


def parse_device_claim_template(template: Json) -> DeviceClaim:
    return _claim((template.get("spec") or {}).get("spec") or {})


def parse_device_claim(item: Json) -> DeviceClaim:
    metadata, allocation = item["metadata"], (item.get("status") or {}).get("allocation")
    entry = (metadata.get("annotations") or {}).get("resource.kubernetes.io/pod-claim-name")
    pod = next((each["uid"] for each in metadata.get("ownerReferences") or () if each["kind"] == "Pod"), None)
    claim = _claim(item.get("spec") or {})._replace(
        owner=(pod, entry) if pod and entry else None, deleted=bool(metadata.get("deletionTimestamp"))
    )
    if allocation is None:
        return claim
    results = (
        each for each in (allocation.get("devices") or {}).get("results") or () if not each.get("adminAccess")
    )
    allocated = tuple((each["request"], (each["driver"], each["pool"], each["device"])) for each in results)
    return claim._replace(allocated=allocated, reach=parse_node_terms(allocation.get("nodeSelector")))
