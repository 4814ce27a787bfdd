"""Which domains a search tries, and in which order it fills their nodes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from admission.model.shapes import Shape
from admission.planner.cluster_state import ClusterState
from admission.planner.placement.prefilter import feasible_nodes
from admission.planner.placement.requests import Request
from admission.planner.state.feasibility import Feasible
from admission.planner.state.node_table import Mask, NodeTable, Numbers
from admission.planner.state.nodes import Scenario


def _scores(table: NodeTable, shape: Shape) -> Numbers:
    """By row: the weights of the preferred node affinity terms that a node matches."""
    scores = np.zeros(len(table.names), np.int64)
    for weight, selector in shape.preferred:
        scores += weight * table.mask(table.sets.matching(selector))
    return scores


def _sums(of_row: Numbers, number: int, nodes: Feasible) -> Numbers:
    return np.bincount(of_row[nodes.rows], nodes.fits, number).astype(np.int64)


def _looking_ahead_from(scenario: Scenario) -> Scenario | None:
    """In a scenario that is only hoped for, the nodes that are nearest to it in this one come first."""
    if scenario > Scenario.NO_ELASTIC_WORKERS:
        return None
    return Scenario.VACATED if scenario is Scenario.NO_ELASTIC_WORKERS else Scenario.AT_MINIMUM


def best_domains(
    cluster: ClusterState,
    request: Request,
    scenario: Scenario,
    nodes: Feasible,
    keys: Sequence[str],
    labelled: bool,
) -> Iterator[Mask]:
    """Those that hold the workers: the smallest that leaves the gang room to grow, or else the largest."""
    table = cluster.table
    of_row, number, has_label = table.domains(tuple(keys))
    totals = _sums(of_row, number, nodes.within(has_label) if labelled else nodes)
    holding = np.flatnonzero(totals >= request.workers)
    most, totals = request.max_workers, totals[holding]
    order: list[NDArray[Any]] = []
    if request.worker.shape.preferred:
        best = np.zeros(number, np.int64)
        np.maximum.at(best, of_row[nodes.rows], _scores(table, request.worker.shape)[nodes.rows])
        order.append(-best[holding])
    order += [abs(totals - most), totals < most]
    if (present := _looking_ahead_from(scenario)) is not None and scenario is not Scenario.NO_PODS:
        free = np.bincount(of_row[nodes.rows], table.slack(present)[nodes.rows], number)
        room = _sums(of_row, number, feasible_nodes(cluster, request.worker.shape, request.pool, present))
        order += [-free[holding], -np.minimum(room[holding], request.workers)]
    if request.last:
        present_nodes = nodes.within(~table.mask_of(request.last))
        order.append(-np.minimum(_sums(of_row, number, present_nodes)[holding], request.workers))
    cluster.cache.spend(8 + len(nodes) // 400)
    return (of_row == domain for domain in holding[np.lexsort(order)])


def levels_apart(table: NodeTable, topology: Sequence[str], near: Sequence[int]) -> Numbers:
    """By row: how many of the topology's levels a node does not share with the nearest of these rows."""
    apart = np.zeros(len(table.names), np.int64)
    for depth in range(len(topology)):
        of_row, number, _ = table.domains(tuple(topology[: depth + 1]))
        used = np.zeros(number, np.bool_)
        used[of_row[near]] = True
        apart += ~used[of_row]
    return apart


def best_nodes(
    cluster: ClusterState,
    shape: Shape,
    scenario: Scenario,
    nodes: Feasible,
    topology: Sequence[str] = (),
    near: Sequence[int] = (),
    last: Sequence[int] = (),
) -> tuple[Numbers, Numbers]:
    """Their rows and how many pods fit on each, the best first. Keys that are added later count for more."""
    table, rows = cluster.table, nodes.rows
    if len(rows) < 2:
        return rows, nodes.fits
    order: list[NDArray[Any]] = [-_scores(table, shape)[rows]] if shape.preferred else []
    if (present := _looking_ahead_from(scenario)) is not None:
        order.append(-table.slack(present)[rows])
    else:
        order.append(table.slack(scenario)[rows])  # Best fit. Nodes outside every pool come first.
        for depth in reversed(range(len(topology))):  # The roomiest racks, so that the gang spans few.
            of_row, number, _ = table.domains(tuple(topology[: depth + 1]))
            order += [of_row[rows], -_sums(of_row, number, nodes)[of_row[rows]]]
    if near and topology:
        order.append(levels_apart(table, topology, near)[rows])
    if last:
        order.append(np.isin(rows, last))
    cluster.cache.spend(2 + len(order) * len(rows) // 200)
    best = np.lexsort(order)
    return rows[best], nodes.fits[best]
