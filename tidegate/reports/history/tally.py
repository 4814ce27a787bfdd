"""Adds up the records over a period, for each start of a job.

A change by some amount at some moment adds that amount for all the time that is left of its series, so every
sum here is one weighted count over the changes.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from admission.accounting.entries import KUEUES, Stop
from admission.accounting.records import Series, Table
from admission.model.quantities import ONE

Floats = NDArray[np.float64]
Numbers = NDArray[np.int64]
_STOPS: dict[str, int] = {Stop.EVICTED: 2, Stop.FAILED_START: 3}  # Any other is 1, and none is 0.
_HOUR = 3600 * 1000 * ONE  # as amount times milliseconds


class Tally(NamedTuple):
    """Columns, with a row for each holder in each series. Figures are hours of its pool's resource."""

    holders: dict[str, NDArray[Any]]  # as recorded; its queue's `whole_path` and `path`; its `peak`
    job: Numbers  # the same for all rows of one job
    hours: Floats
    guaranteed: Floats
    evicted: Floats
    failed: Floats

    @property
    def observed(self) -> NDArray[np.bool_]:
        """The rows of workloads that no queue managed."""
        holders = self.holders
        return np.asarray((holders["queue"] == "") & (holders["kind"] == "") & (holders["name"] != ""))

    def where(self, chosen: NDArray[Any]) -> "Tally":
        if chosen.dtype == bool and chosen.all():
            return self
        holders = {name: column[chosen] for name, column in self.holders.items()}
        return Tally(holders, self.job[chosen], *(column[chosen] for column in self[2:]))

    def only(self, column: str, value: str | None) -> "Tally":
        return self if value is None else self.where(self.holders[column] == value)

    def under(self, queue: str | None) -> "Tally":
        """With its descendants."""
        paths = self.holders["whole_path"]
        return self.where(np.array([queue in path for path in paths], bool)) if queue else self


def numbered(*columns: Iterable[Hashable]) -> Numbers:
    """From 0, in the order of their first appearance. Rows that are equal in these get the same number."""
    numbers = defaultdict[Hashable, int](count().__next__)
    return np.fromiter(map(numbers.__getitem__, zip(*columns, strict=True)), np.int64)


def last_of_each(numbers: Numbers) -> Numbers:
    rows = np.zeros(numbers.max(initial=-1) + 1, np.int64)
    np.maximum.at(rows, numbers, np.arange(len(numbers)))
    return rows


def tally(all_series: Iterable[Series], since: float, until: float, depth: int | None = None) -> Tally:
    """With a `depth`, a queue below that counts as its ancestor there, and against that one's guarantee."""
    columns: Table = {name: [] for name in (*Series(0, 0).tables["holders"], "path", "whole_path", "peak")}
    parts = [np.zeros((4, 0))]
    for series in all_series:
        begin, end = (1000 * (each - series.begins) for each in (since, min(until, series.until)))
        if end > max(0, begin):
            holders = series.tables["holders"] | _paths(series, depth) | {"peak": _peaks(series)}
            parts.append(_sums(series, holders, max(0, begin), end))
            for name, column in columns.items():
                column += holders[name]
    hours, guaranteed, after_stop, stop = np.concatenate(parts, axis=1)
    job = numbered(*(columns[each] for each in ("namespace", "name", "kind", "submitted")))
    start = numbered(job.tolist(), columns["start"], columns["pool"])

    # A start may go on for days before its stop, and for a while after it.
    stopped_in = np.full(len(start), len(start))
    np.minimum.at(stopped_in, start[stop > 0], (stop > 0).nonzero()[0])
    stop = np.append(stop, 0)[stopped_in[start]]
    after_stop = np.where(np.arange(len(start)) > stopped_in[start], hours, after_stop)
    evicted = np.where(np.array(columns["saves"], bool), after_stop, hours) * (stop == _STOPS[Stop.EVICTED])
    arrays = {name: np.fromiter(column, object, len(column)) for name, column in columns.items()}
    failed = hours * (stop == _STOPS[Stop.FAILED_START])
    return Tally(arrays, job, hours, guaranteed, evicted, failed).where(hours > 1e-9)


def _sums(series: Series, holders: Table, begin: float, end: float) -> Floats:
    """For each holder: its hours, those that were guaranteed, those after its stop, and that stop."""
    changes, endings, stated = (series.tables[name] for name in ("changes", "endings", "guarantees"))
    size = len(holders["path"])
    stopped_at, stop = np.full(size, end), np.zeros(size)
    ended_at, ended = np.array(endings["at"], np.float64), np.array(endings["holder"], np.int64)
    stops = np.array([_STOPS.get(each, 1) for each in endings["stop"]])
    stopped_at[ended], stop[ended] = np.clip(ended_at, begin, end), stops * (ended_at <= end)

    which, by = np.array(changes["holder"], np.int64), np.array(changes["by"], np.float64)
    moments = np.clip(np.array(changes["at"], np.float64), begin, end)
    queues = [path[-1] for path in holders["path"]]
    accounts = numbered(queues + stated["queue"], holders["pool"] + stated["pool"])
    amounts = [np.inf if each == KUEUES else each for each in stated["amount"]]
    steps = np.column_stack((accounts[size:], np.clip(stated["at"], begin, end), amounts))
    guaranteed_time = _guaranteed_time(accounts[which], moments, by, steps, end)
    times = (end - moments, guaranteed_time, end - np.maximum(moments, stopped_at[which]))
    return np.array([*(np.bincount(which, by * each, size) / _HOUR for each in times), stop])


def _peaks(series: Series) -> list[int]:
    """The most that each holder has held. Only an observed workload needs it, having no declared size."""
    holders, changes = series.tables["holders"], series.tables["changes"]
    peaks = np.zeros(len(holders["name"]), np.int64)
    if any(name and not kind for name, kind in zip(holders["name"], holders["kind"], strict=True)):
        order = np.lexsort((changes["by"], changes["at"], changes["holder"]))
        which, by = (np.array(changes[each], np.int64)[order] for each in ("holder", "by"))
        totals = np.concatenate(([0], by.cumsum()))
        np.maximum.at(peaks, which, totals[1:] - totals[which.searchsorted(which)])
    return list(peaks.tolist())


def _paths(series: Series, depth: int | None) -> Table:
    stated, queues = series.tables["guarantees"], series.tables["holders"]["queue"]
    parents = dict(zip(stated["queue"], stated["parent"], strict=True))
    whole = {queue: _path(queue, parents) for queue in set(queues)}
    cut = {queue: path[:depth] for queue, path in whole.items()}
    return {"path": [cut[each] for each in queues], "whole_path": [whole[each] for each in queues]}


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
