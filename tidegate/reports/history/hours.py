"""The figures of `tidegate usage`, as columns."""

from itertools import repeat

import numpy as np

from admission.accounting.records import Table
from admission.model.keys import JobKey, Json
from tidegate.naming import shortest
from tidegate.reports.history.tally import Tally, last_of_each, numbered

GROUPINGS = ("queue", "user", "namespace", "job")
FIGURES = ("hours", "guaranteedHours", "borrowedHours", "evictedHours", "failedStartHours")
UNKNOWN_USER, UNMANAGED = "(not recorded)", "(unmanaged) "


def job_names(uses: Tally) -> list[str]:
    holders = uses.holders
    prefixes = {kind: shortest(JobKey("", "", kind)) if kind else "" for kind in set(holders["kind"])}
    parts = zip(holders["namespace"], holders["kind"], holders["name"], strict=True)
    return [f"{namespace}/{prefixes[kind]}{name}" for namespace, kind, name in parts]


def _names(uses: Tally, by: str) -> list[str]:
    holders = uses.holders
    if by == "namespace":
        return list(holders["namespace"])
    if by == "user":
        names = [user or UNKNOWN_USER for user in holders["user"]]
    else:
        names = job_names(uses) if by == "job" else [path[-1] for path in holders["path"]]
    for row in ((holders["queue"] == "") & ~(uses.observed & (by == "job"))).nonzero()[0].tolist():
        names[row] = UNMANAGED + holders["namespace"][row]
    return names


def hours_by(uses: Tally, by: str) -> Table:
    """The largest first, and then the unmanaged pods of each namespace."""
    holders, names, unmanaged = uses.holders, _names(uses, by), uses.holders["queue"] == ""
    group = numbered(names, holders["pool"], holders["resource"], unmanaged.tolist())
    hours, guaranteed, evicted, failed = (np.bincount(group, each) for each in uses[2:])
    rows, many = last_of_each(group), len(group) + uses.job.max(initial=0)
    pairs = np.unique((group * many + uses.job)[~unmanaged | uses.observed])
    jobs = np.bincount(pairs // max(1, many), minlength=len(rows))
    figures = (hours, guaranteed, (hours - guaranteed) * ~unmanaged[rows], evicted, failed)
    order = np.lexsort((-hours.round(6), unmanaged[rows]))
    rows = rows[order]
    table: Table = {"name": [names[row] for row in rows.tolist()]}
    table |= {column: holders[column][rows].tolist() for column in ("pool", "resource")}
    for name, values in zip(FIGURES, figures, strict=True):
        table[name] = np.where(values > 0, values.round(6), 0.0)[order].tolist()
    table |= {"jobs": jobs[order].tolist(), "unmanaged": unmanaged[rows].tolist()}
    if by == "queue":
        table["parent"] = [path[-2] if len(path) > 1 else None for path in holders["path"][rows]]
    elif by == "job":
        table |= {column: [each or None for each in holders[column][rows]] for column in ("queue", "user")}
    return table


def as_rows(table: Table) -> list[Json]:
    return list(map(dict, map(zip, repeat(list(table)), zip(*table.values(), strict=True))))
