"""What the ledger's latest entries add to the Prometheus counters."""

from collections import defaultdict
from collections.abc import Callable

from admission.accounting.entries import KUEUES, Stop
from admission.accounting.ledger import Ledger
from admission.model.quantities import ONE

QUOTAS = ("guaranteed", "borrowed")
LOSSES = {Stop.EVICTED: "eviction", Stop.FAILED_START: "failed_start"}
UNMANAGED = "unmanaged"


def seconds_between(
    ledger: Ledger, guarantee_of: Callable[[str, str], tuple[int, str]], since: float, now: float
) -> dict[tuple[str, str, str], float]:
    """Of the pools' resources: by queue, pool, and one of the names above."""
    counts = defaultdict[tuple[str, str, str], float](float)
    held, at = defaultdict[tuple[str, str], int](int), dict[tuple[str, str], float]()
    for holder, amount in ledger.amounts_at(since).items():
        held[holder.queue, holder.pool] += amount

    def count_until(key: tuple[str, str], moment: float) -> None:
        seconds, at[key] = max(0.0, moment - at.get(key, since)) / ONE, moment
        if not key[0]:
            counts[*key, UNMANAGED] += held[key] * seconds
            return
        guarantee, _ = guarantee_of(*key)
        within = held[key] if guarantee == KUEUES else min(held[key], guarantee)
        for quota, amount in zip(QUOTAS, (within, held[key] - within), strict=True):
            counts[*key, quota] += amount * seconds

    for change in sorted((each for each in ledger.changes if each.at > since), key=lambda each: each.at):
        count_until(key := (change.holder.queue, change.holder.pool), change.at)
        held[key] += change.by
    for key in held:
        count_until(key, now)
    for moment, holder, stop, seconds in ledger.losses:
        if moment > since:
            counts[holder.queue, holder.pool, LOSSES[stop]] += max(0.0, seconds) / ONE
    return counts
