"""The figures of `tidegate usage`, as columns."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from admission.accounting.records import Table
from admission.model.keys import JobKey, Json
from tidegate.naming import shortest
from tidegate.reports.history.columns import Coded, Mask, Numbers, last_of_each, numbered
from tidegate.reports.history.tally import Tally

GROUPINGS = ("queue", "user", "namespace", "job")
FIGURES = ("hours", "guaranteedHours", "borrowedHours", "evictedHours", "failedStartHours")
UNKNOWN_USER, UNMANAGED = "(not recorded)", "(unmanaged) "


def job_names(uses: Tally) -> list[str]:
    prefixes = uses.texts["kind"].map(lambda kind: shortest(JobKey("", "", kind)) if kind else "")
    parts = zip(uses.texts["namespace"].tolist(), prefixes.tolist(), uses.texts["name"].tolist(), strict=True)
    return [f"{namespace}/{prefix}{name}" for namespace, prefix, name in parts]


def _named(uses: Tally, by: str) -> Coded:
    if by == "queue":
        return uses.texts["path"].map(lambda path: path[-1])
    return uses.texts[by].map(lambda name: name or UNKNOWN_USER) if by == "user" else uses.texts[by]


def _groups(uses: Tally, by: str, nameless: Mask) -> Numbers:
    """Rows that are `nameless` go by their namespace."""
    texts = uses.texts
    names = [texts[each] for each in ("namespace", "kind", "name")] if by == "job" else [_named(uses, by)]
    parts = (np.where(nameless, texts["namespace"].codes, each.codes) for each in names)
    return numbered(*parts, texts["pool"], texts["resource"], nameless, uses.unmanaged)


def hours_by(uses: Tally, by: str) -> Table:
    """The largest first, and then the unmanaged pods of each namespace."""
    unmanaged, observed = uses.unmanaged, uses.observed
    group = _groups(uses, by, nameless := unmanaged & ~(observed & (by == "job")))
    hours, guaranteed, evicted, failed = (np.bincount(group, each) for each in uses[3:])
    rows, counted = last_of_each(group), (~unmanaged | observed).nonzero()[0]
    one_for_each_job = counted[last_of_each(numbered(group[counted], uses.job[counted]))]
    jobs = np.bincount(group[one_for_each_job], minlength=len(rows))
    figures = (hours, guaranteed, (hours - guaranteed) * ~unmanaged[rows], evicted, failed)
    order = np.lexsort((-hours.round(6), unmanaged[rows]))
    shown = uses.where(rows := rows[order])

    names = job_names(shown) if by == "job" else _named(shown, by).tolist()
    if by != "namespace":
        marked = nameless[rows].nonzero()[0]
        for row, namespace in zip(marked.tolist(), shown.texts["namespace"][marked].tolist(), strict=True):
            names[row] = UNMANAGED + namespace
    table: Table = {"name": names} | {column: shown.texts[column].tolist() for column in ("pool", "resource")}
    for name, values in zip(FIGURES, figures, strict=True):
        table[name] = np.where(values > 0, values.round(6), 0.0)[order].tolist()
    table |= {"jobs": jobs[order].tolist(), "unmanaged": shown.unmanaged.tolist()}
    if by == "queue":
        table["parent"] = shown.texts["path"].map(lambda path: path[-2] if len(path) > 1 else None).tolist()
    elif by == "job":
        table |= {
            each: shown.texts[each].map(lambda text: text or None).tolist() for each in ("queue", "user")
        }
    return table


def as_rows(table: Table) -> Iterator[Json]:
    return map(dict, map(zip, repeat(list(table)), zip(*table.values(), strict=True)))
