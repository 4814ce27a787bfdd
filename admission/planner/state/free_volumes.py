"""The PersistentVolumes that no claim has, and from which nodes those that suit a claim can be reached."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import chain, product

from admission.model.selectors import Requirement, Selector, matches
from admission.model.volumes import Volume, VolumeClaim
from admission.planner.state.claim_needs import ClaimNeeds
from admission.planner.state.tables import Memo, enter, put


class FreeVolumes:
    def __init__(self) -> None:
        self._volumes: dict[str, Volume] = {}
        self._by_class: dict[str, dict[str, None]] = {}
        self._suitable = Memo[object, list[Volume]](32)  # but for their size, the smallest first
        self._reach = Memo[object, tuple[Selector, ...]](256)

    def put(self, name: str, volume: Volume | None) -> bool:
        """Returns whether anything changed."""
        old, new = (
            self._volumes.get(name),
            volume if volume and volume.available and not volume.claimed_by else None,
        )
        if not put(self._volumes, name, new):
            return False
        for each in filter(None, (old, new)):
            enter(self._by_class, each.storage_class, name, each is new)
        self._suitable.clear()
        self._reach.clear()
        return True

    def count(self, storage_class: str) -> int:
        return len(self._by_class.get(storage_class, ()))

    def reach(self, storage_class: str, claim: VolumeClaim, needs: ClaimNeeds) -> tuple[Selector, ...]:
        """A node that matches one of these terms has a volume for the claim."""
        kind = storage_class, claim.modes, claim.block, claim.selector
        if (volumes := self._suitable.get(kind)) is None:
            of_class = (self._volumes[name] for name in self._by_class.get(storage_class, ()))
            suitable = (
                each for each in of_class if each.suits(claim) and matches(claim.selector, each.labels)
            )
            volumes = self._suitable.keep(kind, sorted(suitable, key=lambda each: each.size))
            needs.spend(self.count(storage_class) * (1 + len(claim.selector)) // 8)
        first = bisect_left(volumes, claim.size, key=lambda each: each.size)
        if (terms := self._reach.get((kind, first))) is None:
            found = (tuple(chain(*parts)) for volume in volumes[first:] for parts in product(*volume.reach))
            terms = self._reach.keep((kind, first), _merged(found))
            needs.spend((len(volumes) - first) // 2)
        needs.spend((len(volumes) - first) // 32)
        return terms


def _merged(terms: Iterable[Selector]) -> tuple[Selector, ...]:
    """Thousands of local volumes, which each name their node, become one term."""
    values, others = dict[str, set[str]](), dict[Selector, None]()
    for term in terms:
        if len(term) == 1 and term[0].operator == "In":
            values.setdefault(term[0].key, set()).update(term[0].values)
        else:
            others[term] = None
    return *((Requirement(key, "In", tuple(sorted(each))),) for key, each in values.items()), *others
