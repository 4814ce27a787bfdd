"""What ResourceQuotas leave for the claims that are made for each pod: ephemeral volumes and DRA claims.

Claims outlive pods and exist without them, so their use is taken from each quota's status.
"""

from collections import Counter
from collections.abc import Hashable, Iterator

from admission.model.keys import Key
from admission.model.resource_quotas import ClaimLimit
from admission.planner.state.resource_quotas import Shortage
from admission.planner.state.tables import put


def read_of(namespace: str) -> Hashable:
    return "quotas on claims", namespace


class ClaimQuotas:
    def __init__(self) -> None:
        self._limits: dict[str, dict[str, tuple[ClaimLimit, ...]]] = {}  # by namespace, then quota

    def put(self, key: Key, limits: tuple[ClaimLimit, ...]) -> list[Hashable]:
        """Returns the keys, as in `ClaimNeeds.reads`, of what has changed."""
        named = self._limits.get(key[0], {})
        changed = put(named, key[1], limits or None)
        put(self._limits, key[0], named or None)
        return [read_of(key[0])] if changed else []

    def shortages(self, namespace: str, needed: Counter[str]) -> Iterator[Shortage]:
        for name, limits in sorted(self._limits.get(namespace, {}).items()):
            for entry, hard, used in limits:
                if needed[entry] and used + needed[entry] > hard:
                    yield Shortage(name, entry, needed[entry], used, hard)
