"""A pod's hard rules about other pods: affinity, anti-affinity, topology spread, and shared claims."""

from typing import NamedTuple

from admission.model.keys import Json
from admission.model.selectors import REQUIRED, Labels, Requirement, Selector, matches, parse_selector

MAX_TERMS = 32  # of each sort. A job with more is refused; of another pod, only so many are read.
_NO_POD = (Requirement("", "In"),)


class PodTerm(NamedTuple):
    """Some pods, and the node label whose value says which nodes count as near them."""

    key: str
    selector: Selector
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None  # adds the namespaces that it matches

    def covers(self, namespace: str, namespace_labels: Labels) -> bool:
        further = self.namespace_selector
        return namespace in self.namespaces or (further is not None and matches(further, namespace_labels))

    def selects(self, namespace: str, labels: Labels, namespace_labels: Labels) -> bool:
        return self.covers(namespace, namespace_labels) and matches(self.selector, labels)


class Spread(NamedTuple):
    term: PodTerm
    max_skew: int
    min_domains: int = 1
    honors_affinity: bool = True  # Only the nodes that match the pod's node affinity count.
    honors_taints: bool = False


class Sharing(NamedTuple):
    """All pods that use a claim must agree on a node label. Without a label, only one pod may use it."""

    claim: str
    key: str | None
    soft: bool = False  # It is not known yet whether they must, so they do if they can.


class Rules(NamedTuple):
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    sharing: tuple[Sharing, ...] = ()  # follows from the claims, so it is not in a template

    def terms(self) -> tuple[PodTerm, ...]:
        return *self.affinity, *self.anti_affinity, *(each.term for each in self.spread)


NO_RULES = Rules()


def required_terms(spec: Json, kind: str) -> list[Json]:
    return ((spec.get("affinity") or {}).get(kind) or {}).get(REQUIRED) or []


def hard_spread(spec: Json) -> list[Json]:
    constraints = spec.get("topologySpreadConstraints") or ()
    return [each for each in constraints if each.get("whenUnsatisfiable") == "DoNotSchedule"]


def _selector(term: Json, labels: Labels) -> Selector:
    if term.get("labelSelector") is None:
        return _NO_POD
    selector = parse_selector(term["labelSelector"])
    for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
        selector += tuple(
            Requirement(k, operator, (labels[k],)) for k in term.get(field) or () if k in labels
        )
    return tuple(dict.fromkeys(selector))  # In a pod, the API server has added these already.


def _terms(spec: Json, kind: str, namespace: str, labels: Labels) -> tuple[PodTerm, ...]:
    terms = []
    for term in required_terms(spec, kind)[:MAX_TERMS]:
        further = term.get("namespaceSelector")
        named = tuple(term.get("namespaces") or ((namespace,) if further is None else ()))
        further = None if further is None else parse_selector(further)
        terms.append(PodTerm(term["topologyKey"], _selector(term, labels), named, further))
    return tuple(terms)


def parse_anti_affinity(spec: Json, namespace: str, labels: Labels) -> Rules:
    """All that still bears on others once a pod has its node."""
    terms = _terms(spec, "podAntiAffinity", namespace, labels)
    return Rules(anti_affinity=terms) if terms else NO_RULES


def parse_rules(spec: Json, namespace: str, labels: Labels) -> Rules:
    spread = tuple(
        Spread(
            PodTerm(each["topologyKey"], _selector(each, labels), (namespace,)),
            int(each["maxSkew"]),
            int(each.get("minDomains") or 1),
            each.get("nodeAffinityPolicy") != "Ignore",
            each.get("nodeTaintsPolicy") == "Honor",
        )
        for each in hard_spread(spec)[:MAX_TERMS]
    )
    affinity, anti_affinity = (
        _terms(spec, kind, namespace, labels) for kind in ("podAffinity", "podAntiAffinity")
    )
    rules = Rules(affinity, anti_affinity, spread)
    return rules if any(rules) else NO_RULES
