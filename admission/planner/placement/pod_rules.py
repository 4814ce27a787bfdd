"""What a pod's rules about other pods, and their anti-affinity, leave of the nodes.

The pods that a term selects come from the pod index, and are turned into the domains of the term's key.
That settles everything between the pod and those already there. What remains is between the gang's own
pods: some keys on which they must agree, and a `Spacing` that keeps them apart as they are placed.
"""

from collections.abc import Collection, Container, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from admission.model.rules import NO_RULES, PodTerm, Spread
from admission.model.shapes import PodInfo
from admission.planner.cluster_state import ClusterState
from admission.planner.placement.selected_pods import SelectedPods
from admission.planner.standing import is_repelled
from admission.planner.state.feasibility import UNBOUNDED
from admission.planner.state.node_table import Mask, Numbers
from admission.planner.state.nodes import Assignment, Preemptibility, Scenario


class Skew:
    """One spread constraint, for pods that it counts."""

    def __init__(self, spread: Spread, of_row: Numbers, counts: Numbers, eligible: Numbers) -> None:
        self._spread, self._of_row, self._eligible = spread, of_row, eligible.tolist()
        self._counts: list[int] = counts.tolist()  # Lists are quicker than arrays, one item at a time.
        self._find_least()

    def __len__(self) -> int:
        return len(self._eligible)

    @cached_property
    def of_row(self) -> list[int]:
        return list(self._of_row.tolist())

    def _find_least(self) -> None:
        counts = [self._counts[each] for each in self._eligible]
        too_few = len(counts) < self._spread.min_domains
        self._least = 0 if too_few else min(counts)
        self._at_least = UNBOUNDED if too_few else counts.count(self._least)
        self._most = self._least + self._spread.max_skew

    def room(self, row: int) -> int:
        """Negative if the node's domain is over the limit already."""
        return self._most - self._counts[self.of_row[row]]

    def rooms(self) -> Numbers:
        """By row."""
        return self._most - np.array(self._counts, np.int64)[self._of_row]

    def add(self, row: int, pods: int) -> None:
        domain = self.of_row[row]
        self._at_least -= self._counts[domain] == self._least
        self._counts[domain] += pods
        if not self._at_least:
            self._find_least()


class Apart:
    """Anti-affinity to its own kind: one pod for each value of a label."""

    def __init__(self, of_row: Numbers, domains: int, labelled: Mask) -> None:
        self.of_row, self._domains, self._labelled, self._used = of_row, domains, labelled, set[int]()

    def __len__(self) -> int:
        return self._domains

    def room(self, row: int) -> int:
        return int(int(self.of_row[row]) not in self._used) if self._labelled[row] else UNBOUNDED

    def add(self, row: int, pods: int) -> None:
        self._used.add(int(self.of_row[row]))


Spacing = Skew | Apart


class Exclusion(NamedTuple):
    cause: str  # completes "3 nodes ..."
    nodes: Mask


def repels(cluster: ClusterState, one: PodInfo, other: PodInfo) -> bool:
    """In either direction, over any key."""
    namespaces = cluster.surroundings.namespaces
    return any(
        term.selects(b.namespace, b.labels, namespaces.get(b.namespace, {}))
        for a, b in ((one, other), (other, one))
        for term in a.rules.anti_affinity
    )


def attracts(cluster: ClusterState, worker: PodInfo, info: PodInfo) -> list[str]:
    """The labels on which such a pod must agree with a worker, if its affinity selects the workers."""
    labels, terms = cluster.surroundings.namespaces.get(worker.namespace, {}), info.rules.affinity
    selected = all(term.selects(worker.namespace, worker.labels, labels) for term in terms)
    return [term.key for term in terms] if selected else []


def bears_on(cluster: ClusterState, info: PodInfo, other: PodInfo) -> bool:
    """Whether the other pod can keep such a pod off a node that it is not on itself."""
    rules, labels = info.rules, cluster.surroundings.namespaces.get(other.namespace, {})
    terms = (*rules.affinity, *(each.term for each in rules.spread))
    shared = other.claims.shared() if rules.sharing and other.namespace == info.namespace else ()
    return (
        any(term.selects(other.namespace, other.labels, labels) for term in terms)
        or any(each.claim in shared for each in rules.sharing)
        or repels(cluster, info, other)
    )


def _is_terminating(assignment: Assignment) -> bool:
    """The scheduler counts a pod towards a spread until it is deleted, whatever is planned for it."""
    pod = assignment.pod
    return pod.terminating if pod else assignment.preemptibility is Preemptibility.LEAVING


class PodRules:
    def __init__(
        self,
        cluster: ClusterState,
        info: PodInfo,
        scenario: Scenario,
        ignoring: Container[Assignment] = (),
        later: Container[Assignment] = (),
    ) -> None:
        """`later` are its gang's pods that start after it, and so cannot satisfy its affinity."""
        self._cluster, self._table, self._pods = cluster, cluster.table, cluster.cache.pods
        self._info, self._scenario, self._ignoring, self._later = info, scenario, ignoring, later
        self.exclusions: list[Exclusion] = []
        self.together: list[str] = []  # labels on which all such pods must agree
        self.preferably_together: list[str] = []
        self.spacings: list[Spacing] = []
        self._others_anti_affinity()
        if info.rules is not NO_RULES:
            self._anti_affinity()
            self._affinity()
            self._spread()
            self._sharing()

    def open_nodes(self) -> Mask | None:
        """None if all are."""
        return ~np.logical_or.reduce([each.nodes for each in self.exclusions]) if self.exclusions else None

    def _selects(self, term: PodTerm, info: PodInfo) -> bool:
        return term.selects(
            info.namespace, info.labels, self._cluster.surroundings.namespaces.get(info.namespace, {})
        )

    def _is_present(self, assignment: Assignment) -> bool:
        return assignment.preemptibility <= self._scenario and assignment not in self._ignoring

    def _rows(self, assignments: Iterable[Assignment]) -> list[int]:
        rows = self._table.rows_of(each.node for each in assignments if self._is_present(each))
        self._cluster.cache.spend(len(rows) // 16)
        return rows

    def _near(self, key: str, rows: Numbers | list[int]) -> Mask:
        self._cluster.cache.spend(4)
        return self._table.sharing(key, rows)

    def _labelled(self, key: str) -> Mask:
        return self._table.domains((key,)).labelled

    def _keep_off(self, cause: str, key: str, rows: Numbers | list[int]) -> None:
        if len(rows):
            self.exclusions.append(Exclusion(cause, self._near(key, rows) & self._labelled(key)))

    def _others_anti_affinity(self) -> None:
        by_key: dict[str, list[int]] = {}
        for term, holders in self._pods.terms_against(self._info):
            self._cluster.cache.spend(1)
            if self._selects(term, self._info):
                by_key.setdefault(term.key, []).extend(self._rows(holders))
        for key, rows in by_key.items():
            self._keep_off("ruled out by other pods' anti-affinity", key, rows)

    def _anti_affinity(self) -> None:
        if not (terms := self._info.rules.anti_affinity):
            return
        selected = SelectedPods(self._cluster, terms, self._is_present)
        for term in terms:
            self._keep_off("ruled out by its pod anti-affinity", term.key, selected.rows(term))
            if self._selects(term, self._info):
                self.spacings.append(Apart(*self._table.domains((term.key,))))

    def _affinity(self) -> None:
        """Only a pod that matches all terms counts. If there is none, the first pod may go anywhere."""
        if not (terms := self._info.rules.affinity):
            return
        to_itself = all(self._selects(term, self._info) for term in terms)
        # A look ahead must not take away the pods that it wants to be near.
        most = self._scenario if to_itself or self._scenario > Scenario.NO_GANGS else Scenario.VACATED

        def counts(each: Assignment) -> bool:
            return each.preemptibility <= most and each not in self._ignoring and each not in self._later

        rows = SelectedPods(self._cluster, terms, counts).rows(*terms)
        first = to_itself and not any(self._labelled(term.key)[rows].any() for term in terms)
        for key in dict.fromkeys(term.key for term in terms):
            self.exclusions.append(Exclusion(f"without the label {key}", ~self._labelled(key)))
            if first:
                self.together.append(key)
            else:
                self.exclusions.append(
                    Exclusion("away from the pods of its pod affinity", ~self._near(key, rows))
                )

    def _spread(self) -> None:
        for key in dict.fromkeys(each.term.key for each in self._info.rules.spread):
            self.exclusions.append(Exclusion(f"without the label {key}", ~self._labelled(key)))
        # The scheduler counts no pod for an empty selector.
        if not (constraints := [each for each in self._info.rules.spread if each.term.selector]):
            return
        staying = SelectedPods(
            self._cluster,
            [each.term for each in constraints],
            lambda each: self._is_present(each) and not _is_terminating(each),
        )
        for spread in constraints:
            skew = self._skew(spread, staying.rows(spread.term))
            if self._selects(spread.term, self._info):
                self.spacings.append(skew)
            else:
                self.exclusions.append(Exclusion("ruled out by its topology spread", skew.rooms() < 0))

    def _counted_by(self, spread: Spread) -> int:
        sets, shape = self._table.sets, self._info.shape
        nodes = sets.with_affinity_of(shape) if spread.honors_affinity else sets.everything
        for each in self._info.rules.spread:
            nodes &= sets.with_label(each.term.key)
        for _, tainted in sets.untolerated(shape.tolerations) if spread.honors_taints else ():
            nodes &= ~tainted
        return nodes

    def _skew(self, spread: Spread, rows: Numbers) -> Skew:
        of_row, number, _ = self._table.domains((spread.term.key,))
        counted = self._table.mask(self._counted_by(spread))
        counts = np.bincount(of_row[rows[counted[rows]]], minlength=number)
        return Skew(spread, of_row, counts, np.unique(of_row[counted]))

    def _sharing(self) -> None:
        for claim, key, soft in self._info.rules.sharing:
            users = self._rows(self._pods.users_of(self._info.namespace, claim))
            if soft:
                self.preferably_together += [key] if key and not users else []
            elif key is None:
                self.exclusions += (
                    [Exclusion(f"of no use while a pod has {claim}", self._table.in_pool(""))]
                    if users
                    else []
                )
            elif users:
                self.exclusions.append(
                    Exclusion(f"away from the pods that use {claim}", ~self._near(key, users))
                )
            else:
                self.together.append(key)


def breaking_rules(
    cluster: ClusterState, assignments: Collection[Assignment], scenario: Scenario, displacing: bool = True
) -> Iterator[Assignment]:
    """Those of a gang's assignments that the pods around them no longer allow. They are in the cache."""
    by_set: dict[int, list[Assignment]] = {}
    for each in assignments:
        by_set.setdefault(each.position.pod_set, []).append(each)
    for own in by_set.values():
        info = own[0].info
        if info.rules is NO_RULES and not is_repelled(cluster, info):
            continue
        nodes = cluster.cache.nodes
        displaced = (
            other
            for each in own
            for other in nodes[each.node].assignments
            if displacing and each.displaces(other)
        )
        later = {each for each in assignments if each.position.pod_set > own[0].position.pod_set}
        rules, rows = PodRules(cluster, info, scenario, {*own, *displaced}, later), cluster.table.rows
        open_nodes, skews = rules.open_nodes(), [each for each in rules.spacings if isinstance(each, Skew)]
        own = [each for each in own if each.node in rows]
        for skew in skews:
            for each in own:
                skew.add(rows[each.node], 1)
        for each in own:
            row = rows[each.node]
            if (open_nodes is not None and not open_nodes[row]) or any(skew.room(row) < 0 for skew in skews):
                yield each
