"""Puts so many pods on nodes that are in order already."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from admission.planner.placement.pod_rules import Spacing
from admission.planner.state.node_table import Numbers


def pairs(rows: Numbers, fits: Numbers) -> Iterator[tuple[int, int]]:
    """Most searches use only the first few."""
    for start, end in ((0, 32), (32, None)):
        yield from zip(rows[start:end].tolist(), fits[start:end].tolist(), strict=True)


def fill(nodes: Iterable[tuple[int, int]], count: int, spacings: Sequence[Spacing] = ()) -> list[int]:
    """A row for each pod, as far as they fit. `nodes` are rows, each with how many fit on it."""
    if spacings:
        return _fill_evenly(dict(nodes), count, spacings)
    rows: list[int] = []
    for row, fit in nodes if count else ():
        rows += [row] * min(fit, count - len(rows))
        if len(rows) == count:
            break
    return rows


def _fill_evenly(left: dict[int, int], count: int, spacings: Sequence[Spacing]) -> list[int]:
    """Goes round the domains of the coarsest rule until none takes another pod.

    A pod in one domain can make room for more in the others. Inside a domain, a node that a finer rule
    blocks for now goes to the back.
    """
    coarsest, placed = min(spacings, key=len), dict.fromkeys(left, 0)
    domains: dict[int, deque[int]] = {}
    for row in left:
        domains.setdefault(int(coarsest.of_row[row]), deque()).append(row)
    before = None
    while count and count != before:
        before = count
        for rows in domains.values():
            for _ in range(len(rows)):
                if not count or coarsest.room(row := rows[0]) <= 0:
                    break
                if pods := _room(spacings, row, min(count, left[row] - placed[row])):
                    placed[row], count = placed[row] + pods, count - pods
                    for each in spacings:
                        each.add(row, pods)
                if placed[row] == left[row]:
                    rows.popleft()
                elif not pods or coarsest.room(row) > 0:
                    rows.rotate(-1)
        domains = {domain: rows for domain, rows in domains.items() if rows}
    return [row for row, pods in placed.items() for _ in range(pods)]


def _room(spacings: Sequence[Spacing], row: int, most: int) -> int:
    for each in spacings:
        if (room := each.room(row)) <= 0:
            return 0
        most = min(most, room)
    return most
