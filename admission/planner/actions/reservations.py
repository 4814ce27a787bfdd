"""Reserves nodes, as they free up, for a gang that must not be overtaken. Spare workers may use them."""

from itertools import islice

import numpy as np

from admission.model.shapes import Shape
from admission.planner.cluster_state import ClusterState
from admission.planner.placement.earliest import earliest_start, hard_to_place
from admission.planner.placement.prefilter import feasible_nodes, is_plain, surely_fits
from admission.planner.placement.requests import Request, whole_gang
from admission.planner.placement.search import would_place
from admission.planner.placement.transaction import Transaction
from admission.planner.quota.usage import QuotaUsage
from admission.planner.standing import may_ask
from admission.planner.state.demand import Demand
from admission.planner.state.gang import Gang
from admission.planner.state.node_table import Mask, Numbers
from admission.planner.state.nodes import Assignment, Scenario
from admission.planner.state.parking import Reservation
from admission.planner.state.pending import Scope
from admission.planner.state.timeline import Start

SEARCH_EFFORT = 3000  # for one pass. Beyond it, nodes are chosen without regard to topology and pods' rules.
TIMELINE_EFFORT = 1500  # for one pass. Beyond it, they are chosen without regard to time limits.
MOST_DISPLACED = 2000


def _mark(mask: Mask, rows: list[Numbers]) -> None:
    if rows:
        mask[np.concatenate(rows)] = True


class Reservations:
    """They last one pass, and the next chooses the same nodes again.

    Those are the nodes that time limits will free first; or, where the limits do not tell, those that are
    nearest to being free.
    """

    def __init__(self, cluster: ClusterState, now: float) -> None:
        self._cluster, self._now = cluster, now
        self._effort = self._timeline_effort = 0
        self.chosen: list[Reservation] = []
        self._against_all: Mask | None = None
        self._against_borrowers: Mask | None = None
        self._new: list[Reservation] = []
        self._pools: set[str] = set()
        self._owed: dict[QuotaUsage, int] = {}
        self._uncounted: list[Reservation] = []  # in that
        self._would_fit: dict[tuple[Demand, str, float], bool] = {}
        self._rankings: dict[str, Numbers] = {}  # by pool: the rows not yet reserved, nearest to free first
        self._capacities: dict[tuple[Shape, str, Scenario], Numbers] = {}

    def would_fit(self, gang: Gang, pool: str, special: bool) -> bool:
        """Once today's gangs have ended. `special` as for `is_special`."""
        key = (gang.demand, pool, gang.displaces_below)
        if special or key not in self._would_fit:
            request = self._request(gang, pool)
            fits = (
                surely_fits(self._cluster, request, Scenario.NO_GANGS)
                or self._search(gang, request) is not None
            )
            if special:
                return fits
            self._would_fit[key] = fits
        return self._would_fit[key]

    def _request(self, gang: Gang, pool: str, reserved: Mask | None = None) -> Request:
        request = whole_gang(self._cluster, gang, pool, reserved)
        return (
            request.with_new_nodes(self._cluster)
            if may_ask(self._cluster, gang, pool, self._now)
            else request
        )

    def add(self, reservation: Reservation) -> None:
        self._new.append(reservation)
        if reservation.pool not in self._pools:
            self._pools.add(reservation.pool)
            self._cluster.pending.note_blocker(reservation.gang.key, Scope(reservation.pool))
        if not reservation.against_all:
            self._uncounted.append(reservation)

    def borrows(self, usage: QuotaUsage, charge: int) -> bool:
        """An ancestor's guarantee goes first to the gangs that have reserved nodes under it."""
        while usage.parent and self._uncounted:
            each = self._uncounted.pop()
            owed = self._cluster.charge(each.gang, each.pool)
            for ancestor in self._cluster.quotas.peek(each.gang.job.queue, each.pool).path[1:]:
                self._owed[ancestor] = self._owed.get(ancestor, 0) + owed
        return bool(charge) and not usage.within_guarantee(charge, self._owed)

    def closed_to(self, usage: QuotaUsage, charge: int) -> Mask | None:
        return self.against(borrower=self.borrows(usage, charge))

    def against(self, *, borrower: bool) -> Mask | None:
        """The nodes that a gang may not use. They are chosen only now that somebody might take them."""
        if self._new:
            if self._against_all is None or self._against_borrowers is None:
                self._against_all = self._cluster.table.mask(0)
                self._against_borrowers = self._cluster.table.mask(0)
            closed, unmarked = self._against_borrowers, list[Numbers]()
            for each in self._new:
                if each.rows is None:
                    _mark(closed, unmarked)
                    unmarked = []
                    self._choose_for(each, closed)
                assert each.rows is not None
                unmarked.append(each.rows)
            _mark(closed, unmarked)
            _mark(self._against_all, [e.rows for e in self._new if e.against_all and e.rows is not None])
            self.chosen += self._new
            self._new = []
        return self._against_borrowers if borrower else self._against_all

    def rows_for(self, gang: Gang, pool: str, closed: Mask) -> Numbers:
        """What the gang would reserve. Nothing is noted."""
        self._choose_for(reservation := Reservation(gang, pool, against_all=True), closed)
        assert reservation.rows is not None
        return reservation.rows

    def _choose_for(self, reservation: Reservation, closed: Mask) -> None:
        gang, pool = reservation.gang, reservation.pool
        if start := self.earliest_start(gang, pool, closed):
            reservation.choose(start.rows, start.at)
        else:
            rows = [] if reservation.lacks_quota else self._choose(gang, pool, closed)
            reservation.choose(np.asarray(rows, np.int64), None)

    def earliest_start(self, gang: Gang, pool: str, closed: Mask | None = None) -> Start | None:
        """None also when this pass has no effort left for it."""
        cluster, began = self._cluster, self._cluster.cache.effort
        if not cluster.has_time_limits or self._timeline_effort > TIMELINE_EFFORT:
            return None
        start = earliest_start(cluster, gang, pool, self._now, closed)
        self._timeline_effort += cluster.cache.effort - began
        return start

    def _choose(self, gang: Gang, pool: str, reserved: Mask) -> list[int] | Numbers:
        cluster, demand = self._cluster, gang.demand
        cluster.cache.spend(10)
        hard = hard_to_place(cluster, demand, pool)
        simple = not (hard or (pool and cluster.pools[pool].spec.topology) or gang.failures.by_node)
        if (
            pool
            and demand.workers
            and not cluster.pools[pool].prospective
            and (self._effort > SEARCH_EFFORT or (simple and is_plain(cluster, gang.resolved.pod_infos)))
        ):
            return self._nearest_to_free(gang, pool, reserved)
        assignments = self._search(gang, self._request(gang, pool, reserved)) or ()
        return cluster.table.rows_of(
            each.node for each in assignments if each.worker or each.info.shape in hard
        )

    def _nearest_to_free(self, gang: Gang, pool: str, reserved: Mask) -> list[int] | Numbers:
        """As the search would choose for plain workers, at a small part of its cost."""
        cluster, table, shape = self._cluster, self._cluster.table, gang.demand.worker
        if (rows := self._rankings.get(pool)) is None:
            rows = table.by_name()
            rows = rows[table.in_pool(pool)[rows]]
            rows = rows[np.argsort(-table.slack(Scenario.AT_MINIMUM)[rows], kind="stable")]
        for scenario in (
            Scenario.NO_GANGS,
            *([Scenario.NO_PODS] if cluster.foreign.any_below(gang.displaces_below) else ()),
        ):
            if (capacity := self._capacities.get(key := (shape, pool, scenario))) is None:
                capacity = feasible_nodes(cluster, shape, pool, scenario).by_row(len(reserved))
                if len(self._capacities) < 64:
                    self._capacities[key] = capacity
            for most in (2 * gang.demand.workers + 16, len(rows)):
                first = rows[:most]
                fits = np.where(reserved[first], 0, capacity[first])
                enough = int(fits.cumsum().searchsorted(gang.demand.workers)) + 1
                if enough <= len(first):
                    taken = fits[:enough] > 0
                    self._rankings[pool] = np.concatenate(
                        (first[:enough][~(taken | reserved[first[:enough]])], rows[enough:])
                    )
                    return first[:enough][taken]
        self._rankings[pool] = rows
        return []

    def _search(self, gang: Gang, request: Request) -> list[Assignment] | None:
        cluster, began = self._cluster, self._cluster.cache.effort
        assignments = would_place(cluster, request, Scenario.NO_GANGS)
        if (
            assignments is None
            and self._effort <= SEARCH_EFFORT
            and cluster.foreign.any_below(gang.displaces_below)
        ):
            with Transaction(cluster) as transaction:
                lower = cluster.foreign.below(gang.displaces_below)
                transaction.remove(
                    islice((each for each in lower if gang.worker.displaces(each.info)), MOST_DISPLACED)
                )
                assignments = would_place(cluster, request, Scenario.NO_GANGS)
        self._effort += cluster.cache.effort - began
        return assignments
