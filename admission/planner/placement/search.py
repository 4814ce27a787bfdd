"""Finds nodes for a gang: tightly packed, and in the smallest rack or block that holds it.

The search is greedy. It tries topology domains from the narrowest level to the widest, and at each level
prefers the smallest domain that leaves the gang room to grow. Labels on which the pods' own rules make them
agree narrow every domain further. Inside a domain, workers fill the fullest feasible nodes first (best fit),
which keeps whole nodes free for large pods. A lone auxiliary pod then goes beside one of the workers, and a
set of several is packed near them. If the workers have left no place for one, the order is turned round:
auxiliary pods go first, where they displace the fewest workers. If that fails too, the next domain is tried.

In the scenarios without pods, gangs or elastic workers, the question is which nodes to wait for or to clear.
So those that are nearest to being free come first instead.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from itertools import chain, islice, takewhile
from operator import and_

import numpy as np

from admission.model.pods import FIRST_WORKER, Position
from admission.model.shapes import PodInfo
from admission.planner.cluster_state import ClusterState
from admission.planner.placement.filling import fill, pairs
from admission.planner.placement.ordering import best_domains, best_nodes, levels_apart
from admission.planner.placement.pod_rules import PodRules, Skew, attracts, breaking_rules, repels
from admission.planner.placement.prefilter import feasible_nodes, might_fit, scope_of
from admission.planner.placement.requests import Request
from admission.planner.placement.transaction import Transaction
from admission.planner.state.feasibility import Feasible
from admission.planner.state.node_table import ANYWHERE, HUGE, Mask, Numbers
from admission.planner.state.nodes import Assignment, NodeState, Preemptibility, Scenario

SPREAD_OVER = 128  # nodes that are compared for an auxiliary pod that cannot be with its workers
LEAST_DOMAINS = 3  # that are tried at one level,
DOMAINS_EFFORT = 4000  # and further ones for as long as this lasts

Area = Mask | None  # None is all nodes.


def place(transaction: Transaction, request: Request, scenario: Scenario) -> list[Assignment] | None:
    """Adds assignments for the whole request to the transaction, or none."""
    cluster = transaction.cluster
    if request.shortage(cluster, scenario):
        return None
    # Another rack is better than a node on which the gang has failed.
    if request.suspect and (assignments := place(transaction, request.without_suspects(), scenario)):
        return assignments
    search = _Search(transaction, request, scenario)
    for number, area in enumerate(search.areas()):
        if number == 1 and not might_fit(cluster, request.demand, request.pool, scenario):
            break
        if (assignments := search.place_all(area)) is not None:
            return assignments
    return None


def place_some(transaction: Transaction, request: Request, scenario: Scenario) -> list[Assignment]:
    """Adds as many of the requested workers as there is room for, nearest to the present ones first."""
    cluster, count = transaction.cluster, request.workers
    if request.is_metered(cluster):
        count = cluster.cache.resource_quotas.room_for(request.worker, count, scenario)
    if count <= 0 or not feasible_nodes(cluster, request.worker.shape, request.pool, scenario).total:
        return []
    search = _Search(transaction, request, scenario)
    return search.place_workers(search.around_present_workers(), count)


def assume(cluster: ClusterState, request: Request, scenario: Scenario) -> list[Assignment] | None:
    """As `place`, and committed. The caller must give the assignments to a gang."""
    with Transaction(cluster) as transaction:
        assignments = place(transaction, request, scenario)
        transaction.commit()
    return assignments


def would_place(cluster: ClusterState, request: Request, scenario: Scenario) -> list[Assignment] | None:
    """As `place`, but nothing changes."""
    with Transaction(cluster) as transaction:
        return place(transaction, request, scenario)


def _is_empty(state: NodeState) -> bool:
    """Whether all of a pool's node is free. A small pod there could keep a whole-node worker off it."""
    offered = state.node.allocatable.get(state.resource) if state.node else None
    return offered is not None and state.free[Scenario.NOW][state.resource] == offered


class _Search:
    def __init__(self, transaction: Transaction, request: Request, scenario: Scenario) -> None:
        self.transaction, self.request, self.scenario = transaction, request, scenario
        self.cluster = cluster = transaction.cluster
        self.nodes, self.table = cluster.cache.nodes, cluster.table.refresh()
        self.topology = cluster.pools[request.pool].spec.topology if request.pool in cluster.pools else ()
        # How many labels of a domain the workers must share. No domain is deep enough for an unknown label.
        self.required = (
            (*self.topology, request.topology).index(request.topology) + 1 if request.topology else 0
        )
        if request.last and not self.required:  # A tidier domain is not worth a further node.
            self.topology = ()
        self.near = self.table.rows_of(request.near)
        self.suspect = self.table.rows_of(request.last or request.suspect)
        self.closed = request.closed_nodes(cluster)
        self.tied = False  # whether the workers' rules tie them to one domain
        cluster.cache.spend(24)

    def feasible(self, info: PodInfo, area: Area, rules: PodRules) -> Feasible:
        nodes = feasible_nodes(self.cluster, info.shape, self.request.pool, self.scenario)
        for mask in (area, None if self.closed is None else ~self.closed, rules.open_nodes()):
            nodes = nodes if mask is None else nodes.within(mask)
        return nodes

    # Which domains to try.

    def areas(self) -> Iterator[Area]:
        request = self.request
        if self.near or not request.workers:
            yield self.around_present_workers() if request.workers else None
            return
        rules = PodRules(self.cluster, request.worker, self.scenario)
        nodes, self.tied = self.feasible(request.worker, None, rules), bool(rules.together)
        if nodes.total < request.workers or self.required > len(self.topology):
            return
        for together in dict.fromkeys(((*rules.preferably_together, *rules.together), tuple(rules.together))):
            for depth in range(len(self.topology), self.required - 1, -1):
                if keys := (*together, *self.topology[:depth]):
                    domains = best_domains(
                        self.cluster, request, self.scenario, nodes, keys, labelled=depth > 0
                    )
                    yield from self._while_effort_lasts(domains)
                else:
                    yield None

    def _while_effort_lasts(self, domains: Iterator[Mask]) -> Iterator[Mask]:
        until = self.cluster.cache.effort + DOMAINS_EFFORT
        yield from islice(domains, LEAST_DOMAINS)
        yield from takewhile(lambda _: self.cluster.cache.effort < until, domains)

    def around_present_workers(self) -> Area:
        if not self.required:
            return None
        if self.required > len(self.topology) or not self.near:
            return self.table.mask(0)
        return ~levels_apart(self.table, self.topology[: self.required], self.near).astype(np.bool_)

    # Placing in one area.

    def place_all(self, area: Area) -> list[Assignment] | None:
        start, count = self.transaction.checkpoint(), self.request.workers
        workers = self.place_workers(area, count, least=count)
        if len(workers) == count:
            if (auxiliaries := self._place_auxiliaries(area, workers)) is not None:
                return self._in_rank_order(workers, auxiliaries)
            self.transaction.rollback(start)
            if count and (auxiliaries := self._place_auxiliaries(area, None)) is not None:
                workers = self._place_workers_around(area, auxiliaries)
                if len(workers) == count and not any(
                    breaking_rules(self.cluster, auxiliaries, self.scenario)
                ):
                    return self._in_rank_order(workers, auxiliaries)
        self.transaction.rollback(start)
        return None

    def place_workers(
        self, area: Area, count: int, later: Collection[Assignment] = (), least: int = 0
    ) -> list[Assignment]:
        """As many of them as fit, or none if that is fewer than `least`."""
        if not count:
            return []
        info = self.request.worker
        rules = PodRules(self.cluster, info, self.scenario, later=later)
        rows = fill(self._in_order(info, self.feasible(info, area, rules), self.near), count, rules.spacings)
        self.cluster.cache.spend(len(rules.spacings) * (len(self.nodes) // 8 + len(rows)))
        if len(rows) < least:
            return []
        assignments = [self._assignment(self.table.names[row], info) for row in rows]
        self.transaction.add(assignments)
        return assignments

    def _place_workers_around(self, area: Area, auxiliaries: list[Assignment]) -> list[Assignment]:
        """First one near each auxiliary pod that has an affinity to them."""
        workers, count = list[Assignment](), self.request.workers
        for each in auxiliaries:
            if keys := attracts(self.cluster, self.request.worker, each.info):
                near = self._near_any(keys, [self.table.rows[each.node]])
                if len(workers) < count and not near[self.table.rows_of(w.node for w in workers)].any():
                    workers += self.place_workers(near if area is None else near & area, 1, auxiliaries)
        return workers + self.place_workers(area, count - len(workers), auxiliaries)

    def _near_any(self, keys: list[str], rows: Numbers | list[int]) -> Mask:
        return reduce(and_, (self.table.sharing(key, rows) for key in keys))

    def _for_workers(self, area: Area) -> Feasible:
        worker = self.request.worker
        return self.feasible(worker, area, PodRules(self.cluster, worker, self.scenario))

    def _place_auxiliaries(self, area: Area, workers: list[Assignment] | None) -> list[Assignment] | None:
        """After these workers, or with None ahead of them. A pod set at a time, the largest pods first."""
        sets: dict[int, tuple[PodInfo, list[Position]]] = {}
        for position, info in self.request.auxiliaries:
            sets.setdefault(position.pod_set, (info, []))[1].append(position)
        resource, assignments = self.cluster.pools.resource(self.request.pool), []
        for info, positions in sorted(sets.values(), key=lambda each: -each[0].shape.amount(resource)):
            nodes = self._nodes_for_set(info, len(positions), area, workers)
            if len(nodes) < len(positions):
                return None
            placed = [self._assignment(node, info, at) for node, at in zip(nodes, positions, strict=True)]
            self.transaction.add(placed)
            assignments += placed
        return assignments

    def _nodes_for_set(
        self, info: PodInfo, count: int, area: Area, workers: list[Assignment] | None
    ) -> list[str]:
        # Ahead of the workers, an affinity to them can only keep it near the nodes that they could have.
        keys = attracts(self.cluster, self.request.worker, info) if workers is None else []
        unattracted = info._replace(rules=info.rules._replace(affinity=())) if keys else info
        rules = PodRules(self.cluster, unattracted, self.scenario)
        # One that uses the pool's resource trains too, so it belongs in the workers' domain.
        inside = self._trains(info) or (workers is None and self.tied and rules.together)
        # Unless only their own rules chose that domain, and keep this set out of it.
        apart = self.tied and not self.required and repels(self.cluster, self.request.worker, info)
        nodes = self.feasible(info, area if inside and not apart else None, rules)
        if keys:
            nodes = nodes.within(self._near_any(keys, self._for_workers(area).rows))
        if count > 1:
            return self._packed(info, count, nodes, rules, workers or [])
        for skew in (each for each in rules.spacings if isinstance(each, Skew)):
            nodes = nodes.within(skew.rooms() > 0)
        node = (
            self._least_costly(info, nodes, area) if workers is None else self._beside(info, nodes, workers)
        )
        return [node] if node else []

    def _packed(
        self, info: PodInfo, count: int, nodes: Feasible, rules: PodRules, workers: list[Assignment]
    ) -> list[str]:
        """Several pods of one set are placed as workers are, and near those."""
        if rules.together:
            alone = Request(self.request.pool, info, count, max_workers=count)
            domains = best_domains(self.cluster, alone, self.scenario, nodes, rules.together, labelled=False)
            nodes = nodes.within(next(domains, self.table.mask(0)))
        near = [*self.near, *self.table.rows_of(dict.fromkeys(each.node for each in workers))]
        rows = fill(self._in_order(info, nodes, near), count, rules.spacings)
        return [self.table.names[row] for row in rows]

    def _trains(self, info: PodInfo) -> bool:
        return scope_of(self.cluster, info.shape, self.request.pool) != ANYWHERE

    def _beside(self, info: PodInfo, feasible: Feasible, workers: list[Assignment]) -> str | None:
        """One of its own workers' nodes, so that losing a node stops no job that has no worker there.

        Failing that, auxiliary pods are spread. A search that looks ahead only needs to know that there is a
        place, and must evict nobody for a better one: the gang is placed again when it starts.
        """
        request, nodes, names = self.request, self.nodes, self.table.names
        for_real = self.scenario is Scenario.NOW or request.final
        own = self.table.rows_of(dict.fromkeys(chain(request.beside, (each.node for each in workers))))
        if for_real:
            fits = feasible.by_row(len(names))
            for row in own:
                if fits[row] and row not in self.suspect and self._attachable(info, row, 1):
                    return names[row]
        in_order = (names[row] for row, _ in self._in_order(info, feasible, [*self.near, *own]))
        best = next(in_order, None)
        if best is None or not for_real or self._trains(info):
            return best
        for node in islice(in_order, SPREAD_OVER):
            if not nodes[best].auxiliaries or node in request.suspect or _is_empty(nodes[node]):
                break
            if nodes[node].auxiliaries < nodes[best].auxiliaries:
                best = node
        return best

    def _least_costly(self, info: PodInfo, feasible: Feasible, area: Area) -> str | None:
        """The node on which this pod takes the place of the fewest workers."""
        table, worker = self.table, self.request.worker
        rows = np.array([row for row, _ in self._in_order(info, feasible, self.near)], np.int64)
        if not len(rows):
            return None
        before = self._for_workers(area).by_row(len(table.names))[rows]
        after = before * (not (repels(self.cluster, info, worker) or info.shape.clashes(worker.shape)))
        for resource, amount in worker.shape.requests:
            left = table.free(resource, self.scenario)[rows] - min(info.shape.amount(resource), HUGE)
            after = np.clip(left // min(amount, HUGE), 0, after)
        self.cluster.cache.spend(8 + len(rows) // 32)
        return table.names[int(rows[np.argmin(before - after)])]

    def _in_rank_order(self, workers: list[Assignment], auxiliaries: list[Assignment]) -> list[Assignment]:
        """An auxiliary pod that trains has the first rank, so the first workers must be the nearest to it."""
        lead = next((each for each in auxiliaries if self._trains(each.info)), None)
        if lead and workers and self.topology:
            rows = self.table.rows
            apart = levels_apart(self.table, self.topology, [rows[lead.node]])
            workers = sorted(workers, key=lambda each: apart[rows[each.node]])
        return workers + auxiliaries

    def _assignment(self, node: str, info: PodInfo, position: Position = FIRST_WORKER) -> Assignment:
        # It must count in the scenario in which it was found, or the search would use its node twice.
        preemptibility = Preemptibility(min(self.scenario, Preemptibility.FIRM))
        return Assignment(node, info, preemptibility, position=position)

    # Nodes, best first.

    def _in_order(self, info: PodInfo, nodes: Feasible, near: Sequence[int]) -> Iterator[tuple[int, int]]:
        """Each row, with how many such pods fit on it."""
        topology = self.topology if self._trains(info) else ()
        found = pairs(
            *best_nodes(self.cluster, info.shape, self.scenario, nodes, topology, near, self.suspect)
        )
        if not info.shape.attachments:
            return found
        return ((row, room) for row, fit in found if (room := self._attachable(info, row, fit)))

    def _attachable(self, info: PodInfo, row: int, most: int) -> int:
        if not info.shape.attachments:
            return most
        name = self.table.names[row]
        present = [each.info for each in self.nodes[name].assignments if each.preemptibility <= self.scenario]
        self.cluster.cache.spend(3 + len(info.shape.attachments) // 16)
        return self.cluster.surroundings.volumes.room_for(info, name, present, most)
