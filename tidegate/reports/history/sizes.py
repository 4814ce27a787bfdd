"""A job's size over time: from the usage records as far as they go, and then from its Events."""

from collections.abc import Iterable, Iterator

import numpy as np

from admission.accounting.records import Series
from admission.model import keys
from admission.model.jobs import Job
from admission.model.keys import Json
from admission.model.metadata import annotations_of
from admission.model.quantities import ONE, clamped
from tidegate.reports.explain.report import moment_of

Point = tuple[float, float]  # from when, and how much of its pool's resource


def _recorded(job: Job, series: Series) -> Iterator[Point]:
    holders, changes = series.tables["holders"], series.tables["changes"]
    own = job.namespace, job.key.kind, round(1000 * job.status.submitted_at)
    rows = [
        row
        for row, name in enumerate(holders["name"])
        if name == job.name
        and tuple(holders[each][row] for each in ("namespace", "kind", "submitted")) == own
    ]
    found = np.isin(changes["holder"], rows).nonzero()[0].tolist() if rows else []
    amount = 0
    yield series.begins, 0
    for at, by in sorted((series.begins + changes["at"][each] / 1000, changes["by"][each]) for each in found):
        if at <= series.until:
            yield at, (amount := amount + by) / ONE


def sizes(job: Job, all_series: list[Series], events: Iterable[Json], now: float) -> list[Point]:
    status, grant = job.status, job.status.grant
    points = dict(each for series in all_series for each in _recorded(job, series))
    known_until = all_series[-1].until if all_series else 0
    for event in events:
        if keys.GPUS in annotations_of(event) and moment_of(event) + 1 > known_until:
            points[max(moment_of(event), known_until)] = clamped(annotations_of(event)[keys.GPUS]) / ONE
    last, present = max(points, default=0), (grant.gpus or 0) if grant else 0
    if points.get(last, 0) != present:  # Events expire, and neither a pause nor the end has one.
        began = min(at for at, size in points.items() if size) if any(points.values()) else now
        changed = grant.resized_at if grant else began + status.run_seconds
        points[min(now, max(changed, last + 0.001))] = present
    steps = [(status.submitted_at, 0.0)]
    for at, size in sorted(points.items()):
        if size != steps[-1][1]:
            steps.append((max(at, steps[-1][0]), size))
    return steps
