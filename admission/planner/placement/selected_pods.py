"""Finds the pods that some terms select, in one scan however many terms and expressions there are.

Each expression has a bit, which is set while it fails. A pod starts with the bits of one that has no labels,
and each of its labels flips those that it decides the other way. Pods that end with the same bits are
selected by the same terms.
"""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from admission.model.rules import PodTerm
from admission.planner.cluster_state import ClusterState
from admission.planner.state.node_table import Numbers
from admission.planner.state.nodes import Assignment

_NO_ROWS = np.zeros(0, np.int64)


class SelectedPods:
    def __init__(
        self, cluster: ClusterState, terms: Sequence[PodTerm], counts: Callable[[Assignment], bool]
    ) -> None:
        self._namespaces = cluster.surroundings.namespaces
        expressions = dict.fromkeys(chain.from_iterable(term.selector for term in terms))
        self._bits = {each: 1 << number for number, each in enumerate(expressions)}
        unlabelled = sum(bit for each, bit in self._bits.items() if not each.holds(None))
        flips: dict[str, dict[str | None, int]] = {}  # by label, then value; None for any value
        for (key, operator, values), bit in self._bits.items():
            by_value = flips.setdefault(key, {None: 0})
            for value in set(values) if operator in ("In", "NotIn") else [None]:
                by_value[value] = by_value.get(value, 0) | bit

        candidates, effort = cluster.cache.pods.candidates_for(terms)
        cluster.cache.spend(4 + effort + len(candidates) // 2 + len(expressions) // 4)
        rows, groups = cluster.table.refresh().rows, dict[tuple[str, int], list[int]]()
        for each in filter(counts, candidates):
            if (row := rows.get(each.node)) is not None:
                failing, labels = unlabelled, each.info.labels
                for key in flips.keys() & labels.keys():
                    failing ^= flips[key][None] | flips[key].get(labels[key], 0)
                groups.setdefault((each.info.namespace, failing), []).append(row)
        self._groups = {key: np.array(group, np.int64) for key, group in groups.items()}

    def rows(self, *terms: PodTerm) -> Numbers:
        """The node of each pod that all of these select."""
        bits = sum({self._bits[each] for term in terms for each in term.selector})
        passing = [
            (namespace, rows) for (namespace, failing), rows in self._groups.items() if not failing & bits
        ]
        namespaces = {
            namespace
            for namespace in dict(passing)
            if all(term.covers(namespace, self._namespaces.get(namespace, {})) for term in terms)
        }
        return np.concatenate([_NO_ROWS, *(rows for namespace, rows in passing if namespace in namespaces)])
