"""Adds up the records over a period, for each start of a job.

A change by some amount at some moment adds that amount for all the time that is left of its series, so every
sum here is one weighted count over the changes.
"""

from collections.abc import Iterable
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from admission.accounting.entries import KUEUES, Stop
from admission.accounting.records import Series
from admission.model.quantities import ONE
from tidegate.reports.history.columns import Coded, Floats, Mask, Numbers, numbered

_TEXTS = ("namespace", "pool", "resource", "name", "kind", "queue", "user")
_NUMBERS = ("submitted", "start", "saves", "least", "most", "perWorker", "priority", "timeLimit")
_STOPS: dict[str, int] = {Stop.EVICTED: 2, Stop.FAILED_START: 3}  # Any other is 1, and none is 0.
_HOUR = 3600 * 1000 * ONE  # as amount times milliseconds


class Tally(NamedTuple):
    """Columns, with a row for each holder in each series. Figures are hours of its pool's resource."""

    texts: dict[str, Coded]  # as recorded, and its queue's `whole_path` and `path`
    numbers: dict[str, Floats]  # as recorded, and its `peak`
    job: Numbers  # the same for all rows of one job
    hours: Floats
    guaranteed: Floats
    evicted: Floats
    failed: Floats

    @property
    def unmanaged(self) -> Mask:
        return self.texts["queue"].equals("")

    @property
    def observed(self) -> Mask:
        """The rows of workloads that no queue managed."""
        return self.unmanaged & self.texts["kind"].equals("") & ~self.texts["name"].equals("")

    def where(self, chosen: NDArray[Any]) -> "Tally":
        texts = {name: column[chosen] for name, column in self.texts.items()}
        numbers = {name: column[chosen] for name, column in self.numbers.items()}
        return Tally(texts, numbers, self.job[chosen], *(column[chosen] for column in self[3:]))

    def only(self, column: str, value: str | None) -> "Tally":
        return self if value is None else self.where(self.texts[column].equals(value))

    def under(self, queue: str | None) -> "Tally":
        """With its descendants."""
        return self.where(self.texts["whole_path"].test(lambda path: queue in path)) if queue else self


def tally(all_series: Iterable[Series], since: float, until: float, depth: int | None = None) -> Tally:
    """With a `depth`, a queue below that counts as its ancestor there, and against that one's guarantee."""
    tables, paths, parts = [], list[Coded](), [np.zeros((5, 0))]
    for series in all_series:
        begin, end = (round(1000 * (each - series.begins), 2) for each in (since, min(until, series.until)))
        if end > max(0, begin):
            tables.append(series.tables["holders"])
            paths.append(_paths(series))
            queues = paths[-1].map(lambda path: path[:depth][-1])
            parts.append(np.vstack((_sums(series, queues, max(0, begin), end), _peaks(series))))
    hours, guaranteed, after_stop, stop, peak = np.concatenate(parts, axis=1)
    texts = {name: Coded.of(chain(*(each[name] for each in tables))) for name in _TEXTS}
    texts["whole_path"] = Coded.of(chain(*(each.tolist() for each in paths)))
    texts["path"] = texts["whole_path"].map(lambda path: path[:depth])
    numbers = {name: np.fromiter(chain(*(each[name] for each in tables)), float) for name in _NUMBERS}
    job = numbered(texts["namespace"], texts["name"], texts["kind"], numbers["submitted"])
    start = numbered(job, numbers["start"], texts["pool"])

    # A start may go on for days before its stop, and for a while after it.
    stopped_in = np.full(len(start), len(start))
    np.minimum.at(stopped_in, start[stop > 0], (stop > 0).nonzero()[0])
    stop = np.append(stop, 0)[stopped_in[start]]
    after_stop = np.where(np.arange(len(start)) > stopped_in[start], hours, after_stop)
    evicted = np.where(numbers["saves"], after_stop, hours) * (stop == _STOPS[Stop.EVICTED])
    failed = hours * (stop == _STOPS[Stop.FAILED_START])
    return Tally(texts, numbers | {"peak": peak}, job, hours, guaranteed, evicted, failed).where(hours > 1e-9)


def _sums(series: Series, queues: Coded, begin: float, end: float) -> Floats:
    """For each holder: its hours, those that were guaranteed, those after its stop, and that stop."""
    changes, endings, stated = (series.tables[name] for name in ("changes", "endings", "guarantees"))
    size, pools = len(queues.codes), series.tables["holders"]["pool"]
    stopped_at, stop = np.full(size, end), np.zeros(size)
    ended_at, ended = np.array(endings["at"], np.float64), np.array(endings["holder"], np.int64)
    stops = np.array([_STOPS.get(each, 1) for each in endings["stop"]])
    stopped_at[ended], stop[ended] = np.clip(ended_at, begin, end), stops * (ended_at <= end)

    which, by = np.array(changes["holder"], np.int64), np.array(changes["by"], np.float64)
    moments = np.clip(np.array(changes["at"], np.float64), begin, end)
    accounts = numbered(Coded.of(queues.tolist() + stated["queue"]), Coded.of(pools + stated["pool"]))
    amounts = [np.inf if each == KUEUES else each for each in stated["amount"]]
    steps = np.column_stack((accounts[size:], np.clip(stated["at"], begin, end), amounts))
    guaranteed_time = _guaranteed_time(accounts[which], moments, by, steps, end)
    times = (end - moments, guaranteed_time, end - np.maximum(moments, stopped_at[which]))
    return np.array([*(np.bincount(which, by * each, size) / _HOUR for each in times), stop])


def _peaks(series: Series) -> Numbers:
    """The most that each holder has held. Only an observed workload needs it, having no declared size."""
    holders, changes = series.tables["holders"], series.tables["changes"]
    peaks = np.zeros(len(holders["name"]), np.int64)
    if "" in compress(holders["kind"], holders["name"]):
        order = np.lexsort((changes["by"], changes["at"], changes["holder"]))
        which, by = (np.array(changes[each], np.int64)[order] for each in ("holder", "by"))
        totals = np.concatenate(([0], by.cumsum()))
        np.maximum.at(peaks, which, totals[1:] - totals[which.searchsorted(which)])
    return peaks


def _paths(series: Series) -> Coded:
    stated = series.tables["guarantees"]
    parents = dict(zip(stated["queue"], stated["parent"], strict=True))
    return Coded.of(series.tables["holders"]["queue"]).map(lambda queue: _path(queue, parents))


def _path(queue: str, parents: dict[str, str]) -> tuple[str, ...]:
    path = [queue]
    while (parent := parents.get(path[-1])) and parent not in path:
        path.append(parent)
    return tuple(reversed(path))


def _guaranteed_time(accounts: Numbers, moments: Floats, by: Floats, stated: Floats, end: float) -> Floats:
    """For each change: the time after it, each moment weighted by how much of its queue's use was guaranteed.

    Each row of `stated` has an account, a moment and its guarantee from then on.
    """
    size = len(by)
    accounts, moments = (
        np.concatenate((accounts, stated[:, 0].astype(np.int64))),
        np.concatenate((moments, stated[:, 1])),
    )
    order = np.lexsort((moments, accounts))
    accounts, moments, rows = accounts[order], moments[order], np.arange(len(order))
    first, last = accounts.searchsorted(accounts), accounts.searchsorted(accounts, "right") - 1

    totals = np.concatenate(([0], np.concatenate((by, np.zeros(len(stated))))[order].cumsum()))
    used = totals[1:] - totals[first]
    latest = np.maximum.accumulate(np.where(order >= size, rows, -1))
    amounts = np.concatenate((np.zeros(size), stated[:, 2]))[order]
    guarantee = np.where(latest >= first, amounts[latest], 0)
    lasts = np.where(rows == last, end, np.roll(moments, -1)) - moments
    elapsed = np.concatenate(([0], (np.minimum(1, guarantee / np.maximum(used, 1)) * lasts).cumsum()))

    after = np.empty(len(order))
    after[order] = elapsed[last + 1] - elapsed[:-1]
    return after[:size]
