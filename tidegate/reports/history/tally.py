"""Adds up the records over a period, for each start of a job.

A change by some amount at some moment adds that amount for all the time that is left of its series, so every
sum here is one weighted count over the changes.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from admission.accounting.entries import IDENTITY, KUEUES, Holder, Stop
from admission.accounting.records import Series, days_between, read_series
from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.preflight import INSTALL
from admission.cluster.resources import USAGE_RECORDS
from admission.model.quantities import ONE

_Floats = NDArray[np.float64]
_HOUR = 3600 * 1000 * ONE  # as amount times milliseconds


@dataclass(slots=True)
class Use:
    """Of one holder, in hours of its pool's resource."""

    holder: Holder
    path: tuple[str, ...]  # its queue's, from the top
    hours: float = 0.0
    guaranteed: float = 0.0
    after_stop: float = 0.0
    stop: str | None = None

    @property
    def job(self) -> tuple[str, str, str, int]:
        holder = self.holder
        return holder.namespace, holder.name, holder.kind, holder.submitted

    @property
    def evicted(self) -> float:
        if self.stop != Stop.EVICTED:
            return 0.0
        return self.after_stop if self.holder.saves else self.hours

    @property
    def failed(self) -> float:
        return self.hours if self.stop == Stop.FAILED_START else 0.0


async def load_series(api: Api, since: float, until: float) -> tuple[list[Series], list[str]]:
    try:
        pages = api.pages(USAGE_RECORDS, labels=days_between(since, until), size=100)
        return read_series([record async for page in pages for record in page["items"]])
    except ApiError as error:
        if error.status in (403, 404) and not await api.discover(USAGE_RECORDS):
            raise ClusterError(
                f"this cluster has no UsageRecord CRD, so nothing is recorded; {INSTALL}"
            ) from error
        if error.status == 403:
            fix = "ask an administrator for the ClusterRole tidegate-usage-reader"
            raise ClusterError(f"you may not list UsageRecords; {fix}") from error
        raise


def tally(all_series: Iterable[Series], since: float, until: float, depth: int | None = None) -> list[Use]:
    """With a `depth`, a queue below that counts as its ancestor there, and against that one's guarantee."""
    uses: dict[object, Use] = {}
    for series in all_series:
        begin, end = (1000 * (each - series.begins) for each in (since, min(until, series.until)))
        if end > max(0, begin):
            _add(uses, series, max(0, begin), end, depth)
    return [each for each in uses.values() if each.hours > 1e-9]


def _add(uses: dict[object, Use], series: Series, begin: float, end: float, depth: int | None) -> None:
    holders, changes, endings = series.holders(), series.tables["changes"], series.tables["endings"]
    stated = series.tables["guarantees"]
    parents = {
        q: p for at, q, p in zip(stated["at"], stated["queue"], stated["parent"], strict=True) if at < end
    }
    paths = {queue: _path(queue, parents)[:depth] for queue in {each.queue for each in holders}}
    own = []
    for holder in holders:
        if (use := uses.get(key := holder[:IDENTITY])) is None:
            use = uses[key] = Use(holder, ())
        use.path = paths[holder.queue]
        own.append(use)
    stopped_at = np.array([begin if use.stop else end for use in own])
    for at, number, stop in zip(endings["at"], endings["holder"], endings["stop"], strict=True):
        if at <= end and not own[number].stop:
            own[number].stop, stopped_at[number] = stop, max(at, begin)

    which, by = np.array(changes["holder"], np.int64), np.array(changes["by"], np.float64)
    moments = np.clip(np.array(changes["at"], np.float64), begin, end)
    accounts: dict[tuple[str, str], int] = {}
    of_holder = [accounts.setdefault((use.path[-1], use.holder.pool), len(accounts)) for use in own]
    steps = [
        (accounts[queue, pool], min(end, max(begin, at)), np.inf if amount == KUEUES else amount)
        for at, queue, pool, amount in zip(
            *(stated[c] for c in ("at", "queue", "pool", "amount")), strict=True
        )
        if (queue, pool) in accounts
    ]
    guaranteed_time = _guaranteed_time(np.array(of_holder, np.int64)[which], moments, by, steps, end)
    times = (end - moments, guaranteed_time, end - np.maximum(moments, stopped_at[which]))
    sums = ((np.bincount(which, by * each, len(own)) / _HOUR).tolist() for each in times)
    for use, hours, guaranteed, after_stop in zip(own, *sums, strict=True):
        use.hours += hours
        use.guaranteed += guaranteed
        use.after_stop += after_stop


def _path(queue: str, parents: dict[str, str]) -> tuple[str, ...]:
    path = [queue]
    while (parent := parents.get(path[-1])) and parent not in path:
        path.append(parent)
    return tuple(reversed(path))


def _guaranteed_time(
    accounts: NDArray[np.int64],
    moments: _Floats,
    by: _Floats,
    steps: list[tuple[int, float, float]],
    end: float,
) -> _Floats:
    """For each change: the time after it, each moment weighted by how much of its queue's use was guaranteed.

    `steps` has an account, a moment and its guarantee from then on.
    """
    count, stated = len(by), np.array(steps, np.float64).reshape(-1, 3)
    accounts, moments = (
        np.concatenate((accounts, stated[:, 0].astype(np.int64))),
        np.concatenate((moments, stated[:, 1])),
    )
    order = np.lexsort((moments, accounts))
    accounts, moments, rows = accounts[order], moments[order], np.arange(len(order))
    first, last = accounts.searchsorted(accounts), accounts.searchsorted(accounts, "right") - 1

    totals = np.concatenate(([0], np.concatenate((by, np.zeros(len(stated))))[order].cumsum()))
    used = totals[1:] - totals[first]
    latest = np.maximum.accumulate(np.where(order >= count, rows, -1))
    amounts = np.concatenate((np.zeros(count), stated[:, 2]))[order]
    guarantee = np.where(latest >= first, amounts[latest], 0)
    lasts = np.where(rows == last, end, np.roll(moments, -1)) - moments
    elapsed = np.concatenate(([0], (np.minimum(1, guarantee / np.maximum(used, 1)) * lasts).cumsum()))

    after = np.empty(len(order))
    after[order] = elapsed[last + 1] - elapsed[:-1]
    return after[:count]
