"""Finds assignments by what other pods' rules look at: labels, claims, host ports and anti-affinity terms."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

from admission.model.claims import NO_CLAIMS, Claims
from admission.model.rules import PodTerm
from admission.model.shapes import PodInfo, Shape
from admission.planner.state.nodes import Assignment, NodeState
from admission.planner.state.tables import enter

MOST_INDEXED_LABELS = 16
MOST_LABELS_AT_ONCE = 4  # For more, one scan of all pods is quicker.
_NAMESPACE = "the namespace"  # indexed like a label
_K = TypeVar("_K", bound=Hashable)


Groups = dict[_K, dict[Assignment, None]]


def _anchors(term: PodTerm) -> list[tuple[str, str]]:
    """Labels of which each pod that the term selects has one."""
    if narrowest := min((e for e in term.selector if e.operator == "In"), key=_breadth, default=None):
        return [(narrowest.key, value) for value in narrowest.values]
    return [(_NAMESPACE, each) for each in term.namespaces] if term.namespace_selector is None else [("", "")]


def _breadth(requirement: tuple[str, str, tuple[str, ...]]) -> tuple[int, bool]:
    """A label that holds a name is likely to be on fewer pods than one that holds a role."""
    return len(requirement[2]), "name" not in requirement[0]


def _value(info: PodInfo, key: str) -> str | None:
    return info.namespace if key == _NAMESPACE else info.labels.get(key)


class PodIndex:
    def __init__(self, nodes: Mapping[str, NodeState]) -> None:
        self._nodes = nodes
        self.by_ports: Groups[Shape] = {}
        self.ports_version = 0
        self._by_claims: Groups[tuple[str, Claims]] = {}  # by namespace, and all of a pod's claims
        self._with_claim: dict[tuple[str, str], dict[Claims, None]] = {}  # by namespace, and one of them
        self._by_term: Groups[PodTerm] = {}  # the pods that have each anti-affinity term
        self._terms: dict[tuple[str, str], dict[PodTerm, None]] = {}  # by their anchors
        self._by_label: dict[str, Groups[str]] = {}  # only labels that have been asked for, the latest last

    def count(self, assignment: Assignment, sign: int) -> None:
        info, present = assignment.info, sign > 0
        if info.shape.ports:
            enter(self.by_ports, info.shape.constraints, assignment, present)
            self.note_ports_changed()
        if info.claims is not NO_CLAIMS and enter(
            self._by_claims, (info.namespace, info.claims), assignment, present
        ):
            for claim in info.claims.shared():
                enter(self._with_claim, (info.namespace, claim), info.claims, present)
        for term in info.rules.anti_affinity:
            if enter(self._by_term, term, assignment, present):
                for anchor in _anchors(term):
                    enter(self._terms, anchor, term, present)
        for key, groups in self._by_label.items():
            if (value := _value(info, key)) is not None:
                enter(groups, value, assignment, present)

    def note_ports_changed(self) -> None:
        self.ports_version += 1

    def users_of(self, namespace: str, claim: str) -> Iterator[Assignment]:
        for claims in self._with_claim.get((namespace, claim), ()):
            yield from self._by_claims[namespace, claims]

    def terms_against(self, info: PodInfo) -> Iterator[tuple[PodTerm, Collection[Assignment]]]:
        """Anti-affinity terms that may select such a pod, each with the pods that have it."""
        if self._terms:
            for anchor in (*info.labels.items(), (_NAMESPACE, info.namespace), ("", "")):
                for term in self._terms.get(anchor, ()):
                    yield term, self._by_term[term]

    def candidates_for(self, terms: Iterable[PodTerm]) -> tuple[Collection[Assignment], int]:
        """At least the assignments that any of the terms selects, and the effort of indexing their labels."""
        anchors = dict.fromkeys(anchor for term in terms for anchor in _anchors(term))
        labels = {key for key, _ in anchors}
        if "" in labels or len(labels) > MOST_LABELS_AT_ONCE:
            return [each for state in self._nodes.values() for each in state.assignments], 0
        full = len(self._by_label) >= MOST_INDEXED_LABELS  # Then a label is indexed only in place of another.
        effort = 2 * len(self._nodes) * len(labels - self._by_label.keys()) if full else 0
        return {each: None for key, value in anchors for each in self._indexed(key).get(value, ())}, effort

    def in_namespace(self, namespace: str) -> Collection[Assignment]:
        return self._indexed(_NAMESPACE).get(namespace, {})

    def _indexed(self, key: str) -> Groups[str]:
        groups = self._by_label.pop(key, None)
        if groups is None:
            groups = {}
            for state in self._nodes.values():
                for assignment in state.assignments:
                    if (value := _value(assignment.info, key)) is not None:
                        enter(groups, value, assignment, True)
            if len(self._by_label) >= MOST_INDEXED_LABELS:
                del self._by_label[next(iter(self._by_label))]
        self._by_label[key] = groups
        return groups
