"""PodDisruptionBudgets, found by the labels of the pods that they guard."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from admission.model.keys import Key
from admission.model.selectors import Requirement, matches
from admission.model.shapes import PodInfo
from admission.model.surroundings import DisruptionBudget
from admission.planner.state.tables import enter, put

MOST_TRIED = 16  # for one pod
LARGEST_SELECTOR = 64  # keys and values
_ANY_POD = Requirement("", "In", ("",))


class Budgets:
    def __init__(self) -> None:
        self._budgets: dict[Key, tuple[DisruptionBudget, Requirement]] = {}  # with the label it is filed by
        self._by_label: dict[str, dict[tuple[str, str], dict[Key, None]]] = {}  # by namespace first

    def put(self, key: Key, budget: DisruptionBudget | None) -> None:
        filed = self._by_label.get(key[0], {})
        if known := self._budgets.pop(key, None):
            for value in known[1].values:
                enter(filed, (known[1].key, value), key, False)
        if budget and sum(1 + len(each.values) for each in budget.selector) <= LARGEST_SELECTOR:
            rarest = min(
                (each for each in budget.selector if each.operator == "In"),
                key=lambda each: sum(len(filed.get((each.key, value), ())) for value in each.values),
                default=_ANY_POD,
            )
            self._budgets[key] = budget, rarest
            for value in rarest.values:
                enter(filed, (rarest.key, value), key, True)
        put(self._by_label, key[0], filed or None)

    def _guarding(self, info: PodInfo) -> Iterator[Key]:
        filed = self._by_label[info.namespace]
        tried = (key for label in (*info.labels.items(), ("", "")) for key in filed.get(label, ()))
        return (
            key for key in islice(tried, MOST_TRIED) if matches(self._budgets[key][0].selector, info.labels)
        )

    def spend(self, pods: Iterable[PodInfo], spent: Counter[Key]) -> bool:
        """Whether these may be stopped besides those in `spent`. If so, adds them to it."""
        more = Counter(
            key for info in pods if info.namespace in self._by_label for key in self._guarding(info)
        )
        if allowed := all(spent[key] + count <= self._budgets[key][0].allowed for key, count in more.items()):
            spent.update(more)
        return allowed
