"""Reserves nodes, as they free up, for a gang that must not be overtaken. Spare workers may use them."""

from admission.planner.cluster_state import ClusterState
from admission.planner.placement.prefilter import feasible_nodes
from admission.planner.placement.requests import whole_gang
from admission.planner.placement.search import would_place
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.demand import Demand
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, Scenario


class Reservations:
    """They last one pass. The nodes nearest to being free are chosen, so the next pass chooses them again."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._against_all: set[str] = set()
        self._against_borrowers: set[str] = set()
        self._unchosen: list[tuple[Gang, QuotaUsage, bool]] = []
        self._would_fit: dict[tuple[Demand, str], bool] = {}

    def would_fit(self, gang: Gang, pool: str) -> bool:
        """Once today's gangs have ended."""
        key = (gang.demand, pool)
        if key not in self._would_fit or gang.failures.avoid or gang.has_anti_affinity:
            request = whole_gang(self._cluster, gang, pool)
            self._would_fit[key] = would_place(self._cluster, request, Scenario.NO_GANGS) is not None
        return self._would_fit[key]

    def add(self, gang: Gang, usage: QuotaUsage, *, against_all: bool) -> None:
        """Reserves nodes against borrowers, or with `against_all` against every gang."""
        self._unchosen.append((gang, usage, against_all))
        self._cluster.pending.note_blocker(gang.key, usage.pool)

    def against(self, *, borrower: bool) -> set[str]:
        """The nodes that a gang may not use. They are chosen only now that somebody might take them."""
        for gang, usage, against_all in self._unchosen:
            nodes = self._choose(gang, usage.pool)
            self._against_borrowers |= nodes
            if against_all:
                self._against_all |= nodes
        self._unchosen = []
        return self._against_borrowers if borrower else self._against_all

    def _choose(self, gang: Gang, pool: str) -> set[str]:
        request = whole_gang(self._cluster, gang, pool, self._against_borrowers)
        assignments = would_place(self._cluster, request, Scenario.NO_GANGS) or ()
        return {each.node for each in assignments if each.worker or not self._is_easy_to_place(each, pool)}

    def _is_easy_to_place(self, auxiliary: Assignment, pool: str) -> bool:
        """Such a pod must not keep every other gang's off a node."""
        cluster, shape = self._cluster, auxiliary.info.shape
        charged = shape.amount(cluster.pools.resource(pool))
        return not charged and feasible_nodes(cluster, shape, pool, Scenario.AT_MINIMUM).total > 0
