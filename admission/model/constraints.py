"""Reads where a pod spec may run."""

from admission.model import keys
from admission.model.claims import parse_claims
from admission.model.keys import Json
from admission.model.needs import is_sidecar
from admission.model.resource_quotas import parse_footprint
from admission.model.rules import MAX_TERMS, hard_spread, parse_rules, required_terms
from admission.model.selectors import (
    PREFERRED,
    REQUIRED,
    Labels,
    Selector,
    from_labels,
    parse_node_term,
    parse_node_terms,
)
from admission.model.shapes import NOTHING, PodInfo, Port, Shape, parse_tolerations


def parse_ports(spec: Json) -> tuple[Port, ...]:
    sidecars = filter(is_sidecar, spec.get("initContainers") or ())
    return tuple(
        Port(number, port.get("protocol") or "TCP", port.get("hostIP") or "0.0.0.0")
        for container in (*(spec.get("containers") or ()), *sidecars)
        for port in container.get("ports") or ()
        if (number := port.get("hostPort") or (spec.get("hostNetwork") and port.get("containerPort")))
    )


def _preferred(node_affinity: Json) -> tuple[tuple[int, Selector], ...]:
    terms = node_affinity.get(PREFERRED) or ()
    parsed = ((int(each["weight"]), parse_node_term(each.get("preference") or {})) for each in terms)
    return tuple(each for each in parsed if each[1])


def parse_pod_info(spec: Json, namespace: str, labels: Labels, base: Shape = NOTHING) -> PodInfo:
    """A pod that has no node yet. Its requests are those of `base`, and its claims are not looked up."""
    node_affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    ports, rules = parse_ports(spec), parse_rules(spec, namespace, labels)
    apart = (
        each for each in rules.anti_affinity if each.key == keys.HOSTNAME and not each.namespace_selector
    )
    lists = (required_terms(spec, "podAffinity"), required_terms(spec, "podAntiAffinity"), hard_spread(spec))
    shape = base.having(
        ports=ports,
        selector=from_labels(spec.get("nodeSelector")),
        terms=parse_node_terms(node_affinity.get(REQUIRED)),
        preferred=_preferred(node_affinity),
        tolerations=parse_tolerations(spec.get("tolerations")),
        alone=bool(ports) or any(each.selects(namespace, labels, {}) for each in apart),
        unjudged=(f"more than {MAX_TERMS} terms about other pods",)
        if max(map(len, lists)) > MAX_TERMS
        else (),
    )
    return PodInfo(shape, namespace, labels, rules, parse_claims(spec), parse_footprint(spec))
