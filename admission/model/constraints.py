"""Reads where a pod spec may run, and notes the constraints that the planner cannot judge."""

from admission.model import keys
from admission.model.keys import Json
from admission.model.needs import is_sidecar
from admission.model.selectors import Labels, Requirement, from_labels, parse_node_term, parse_selector
from admission.model.shapes import NOTHING, PodInfo, Port, Repulsion, Shape, parse_tolerations

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def parse_ports(spec: Json) -> tuple[Port, ...]:
    sidecars = filter(is_sidecar, spec.get("initContainers") or ())
    return tuple(
        Port(number, port.get("protocol") or "TCP", port.get("hostIP") or "0.0.0.0")
        for container in (*(spec.get("containers") or ()), *sidecars)
        for port in container.get("ports") or ()
        if (number := port.get("hostPort") or (spec.get("hostNetwork") and port.get("containerPort")))
    )


def _required(spec: Json, kind: str) -> list[Json]:
    return ((spec.get("affinity") or {}).get(kind) or {}).get(REQUIRED) or []


def _is_per_node(term: Json) -> bool:
    return term.get("topologyKey") == keys.HOSTNAME and not term.get("namespaceSelector")


def _repulsion(term: Json, namespace: str, labels: Labels) -> Repulsion:
    selector = parse_selector(term["labelSelector"])
    for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
        selector += tuple(
            Requirement(k, operator, (labels[k],)) for k in term.get(field) or () if k in labels
        )
    everywhere = term.get("namespaceSelector") is not None
    return Repulsion(selector, None if everywhere else tuple(term.get("namespaces") or (namespace,)))


def parse_repulsions(spec: Json, namespace: str, labels: Labels) -> tuple[Repulsion, ...]:
    return tuple(
        _repulsion(term, namespace, labels)
        for term in _required(spec, "podAntiAffinity")
        if _is_per_node(term) and term.get("labelSelector") is not None
    )


def _unjudged(spec: Json) -> tuple[str, ...]:
    spread = spec.get("topologySpreadConstraints") or ()
    found = {
        "volume claims": any(
            "persistentVolumeClaim" in v or "ephemeral" in v for v in spec.get("volumes") or ()
        ),
        "resource claims": spec.get("resourceClaims"),
        "pod affinity": _required(spec, "podAffinity"),
        "pod anti-affinity": not all(map(_is_per_node, _required(spec, "podAntiAffinity"))),
        "topology spread": any(each.get("whenUnsatisfiable") == "DoNotSchedule" for each in spread),
    }
    return tuple(name for name, present in found.items() if present)


def parse_pod_info(spec: Json, namespace: str, labels: Labels, base: Shape = NOTHING) -> PodInfo:
    """A pod that has no node yet. Its requests are those of `base`."""
    required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(REQUIRED)
    terms = map(parse_node_term, (required or {}).get("nodeSelectorTerms") or ())
    ports = parse_ports(spec)
    info = PodInfo(base, namespace, labels, parse_repulsions(spec, namespace, labels))
    shape = base.having(
        ports=ports,
        selector=from_labels(spec.get("nodeSelector")),
        terms=None if required is None else tuple(filter(None, terms)),  # An empty term matches no node.
        tolerations=parse_tolerations(spec.get("tolerations")),
        alone=bool(ports) or info.repels(info),
        unjudged=_unjudged(spec),
    )
    return info._replace(shape=shape)
