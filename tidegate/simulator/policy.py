"""Reads a policy file, and refuses what the API server would refuse, by the schemas of the shipped CRDs."""

import difflib
import math
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import yaml
from jsonschema import Draft4Validator, ValidationError

from admission.model.errors import InvalidField, quoted
from admission.model.keys import GPU, Json
from admission.model.policies import NODES, CapacityPool, QueuePolicy, parse_capacity_pool, parse_queue_policy
from tidegate import install
from tidegate.object_files import read_objects
from tidegate.simulator.table import decode

API_VERSION = "tidegate.io/v1alpha1"
_KINDS = ("QueuePolicy", "CapacityPool")
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?")
_TYPES = {
    "integer": "a whole number, without quotes",
    "string": "text, in quotes if it looks like a number",
    "boolean": "true or false",
    "array": "a list, with '- ' before each entry",
    "object": "keys with values, such as {nodes: 4} for an amount",
}


class Policy(NamedTuple):
    queues: dict[str, QueuePolicy]
    pools: dict[str, CapacityPool]


def read_policy(data: bytes) -> Policy:
    """Takes what `kubectl apply` would, or `kubectl get -o yaml` prints. Other groups' kinds are skipped."""
    policy = Policy({}, {})
    for place, document in _objects(decode(data)):
        kind, name = document["kind"], _name(place, document)
        try:
            if name in (policy.queues if kind == "QueuePolicy" else policy.pools):
                raise InvalidField("metadata.name", "is used twice; rename or remove one")
            _check_schema(document)
            if kind == "QueuePolicy":
                policy.queues[name] = _checked(parse_queue_policy(document))
            else:
                policy.pools[name] = _checked_pool(parse_capacity_pool(document))
        except InvalidField as error:
            raise InvalidField(f"{kind} {quoted(name)}, {error.field}", error.problem) from error
    if not policy.queues:
        raise InvalidField("the file", "has no QueuePolicy; add one, or leave out --policy")
    return policy


def _checked_pool(pool: CapacityPool) -> CapacityPool:
    """The CRD's rules, which its schema does not hold."""
    if pool.autoscaling and pool.device_class:
        raise InvalidField("spec.autoscaling", "does not go with deviceClass; remove one")
    if pool.autoscaling and (pool.autoscaling.provisioning_class or "").startswith("check-capacity."):
        raise InvalidField("spec.autoscaling.provisioningClass", "adds no nodes; name another, or remove it")
    return pool


def _objects(text: str) -> Iterator[tuple[str, Json]]:
    for place, each in read_objects(text):
        if each["kind"] in _KINDS and each["apiVersion"] == API_VERSION:
            yield place, each
        elif each["kind"] in _KINDS or str(each["apiVersion"]).startswith("tidegate"):
            found = f"{quoted(each['kind'])} of {quoted(each['apiVersion'])}"
            raise InvalidField(place, f"{found} is unknown; write {' or '.join(_KINDS)} of {API_VERSION}")


def _name(place: str, document: Json) -> str:
    metadata = document.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        problem = "is missing" if name is None else f"{quoted(name)} is not a name"
        raise InvalidField(f"{place}, metadata.name", f"{problem}; write one in lower case, such as team-a")
    return name


@cache
def _validator(kind: str) -> Draft4Validator:
    crd = yaml.safe_load((install.MANIFESTS / "base" / f"{kind.lower()}-crd.yaml").read_bytes())
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"]["status"] = {}
    _close(schema)
    return Draft4Validator(schema)


def _close(schema: Json) -> None:
    """Makes an unknown field an error, as kubectl's strict validation does."""
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    for part in (*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])):
        _close(part)


def _check_schema(document: Json) -> None:
    for error in _validator(document["kind"]).iter_errors(document):
        raise InvalidField(error.json_path.removeprefix("$").lstrip(".") or "top level", _explain(error))


def _explain(error: ValidationError) -> str:
    schema: Any = error.schema
    if error.validator == "additionalProperties" and isinstance(error.instance, dict):
        unknown = next(str(name) for name in error.instance if name not in schema["properties"])
        meant = difflib.get_close_matches(unknown, schema["properties"], 1) or schema["properties"]
        return f"has no field {quoted(unknown)}; write {' or '.join(meant)}"
    if error.validator == "required" and isinstance(error.instance, dict):
        missing = next(name for name in schema["required"] if name not in error.instance)
        hint = schema["properties"][missing].get("description", "")
        return f"lacks {missing}; add it. {hint}".rstrip()
    if error.validator in ("pattern", "type", "anyOf", "enum"):
        return f"{quoted(error.instance)} is not valid; {_wanted(schema)}"
    return error.message if len(error.message) < 200 else f"{quoted(error.instance)} is not valid here"


def _wanted(schema: Json) -> str:
    if "enum" in schema:
        return f"write {' or '.join(schema['enum'])}"
    if schema.get("x-kubernetes-int-or-string"):
        return 'write a whole number, or a quantity in quotes, such as "0.5"'
    if schema["type"] == "string" and (rules := schema.get("x-kubernetes-validations")):
        return str(rules[0]["message"])
    return f"write {_TYPES[schema['type']]}"


def _checked(queue: QueuePolicy) -> QueuePolicy:
    """The CRD's rules in CEL that bear on a replay. A JSON schema cannot state them."""
    if queue.local_queue:
        raise InvalidField("spec.kueue", "Kueue is not simulated; write the queue's quota in spec.quotas")
    if not queue.quotas:
        raise InvalidField("spec.quotas", "is missing; write one such as [{guaranteed: {nodes: 4}}]")
    if not queue.start_timeout:
        raise InvalidField("spec.startTimeout", "no gang can start in no time; write one such as 15m")
    if min(queue.default_time_limit, queue.max_time_limit) < 1:
        raise InvalidField("spec", "a time limit below 1s leaves no time to run; raise it, or leave it out")
    if queue.max_time_limit < queue.default_time_limit < math.inf:
        raise InvalidField("spec.defaultTimeLimit", "is above maxTimeLimit; lower it, or raise that")
    for index, quota in enumerate(queue.quotas):
        field, (pool, guaranteed, limit, *_) = f"spec.quotas[{index}]", quota
        if any(earlier.pool == pool for earlier in queue.quotas[:index]):
            raise InvalidField(field, f"pool {quoted(pool)} is listed twice; give each pool one entry")
        for unit in (each.unit for each in quota.allotments):
            if unit not in (NODES, "cpu", "memory") and "/" not in unit:
                fix = f"write {NODES}, or the pool's resource by its full name, such as {GPU}"
                raise InvalidField(field, f"{quoted(unit)} is not a unit; {fix}")
        if guaranteed and limit and guaranteed.unit != limit.unit:
            raise InvalidField(field, "guaranteed and limit are in different units; give both in one")
        if guaranteed and limit and guaranteed.amount > limit.amount:
            raise InvalidField(field, "guaranteed is above limit; raise the limit or lower the guarantee")
    return queue
