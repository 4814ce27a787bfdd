"""Keeps nodes, as they free up, for a gang that must not be overtaken. Spare workers may still use them."""

from admission.model.pods import LAUNCHER
from admission.planner.placement.search import feasible_nodes, fits, request_for
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Demand, Gang
from admission.planner.state.nodes import Scenario
from admission.planner.view import View


class Reservations:
    """Holds last one pass. The nodes nearest to being free are chosen, so the next pass keeps them."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._from_all: set[str] = set()
        self._from_borrowers: set[str] = set()
        self._unchosen: list[tuple[Gang, QuotaUsage, bool]] = []
        self._would_fit: dict[tuple[Demand, str], bool] = {}

    def would_fit(self, gang: Gang, pool: str) -> bool:
        """Once today's gangs have ended."""
        key = (gang.demand, pool)
        if key not in self._would_fit or gang.avoid or gang.worker.repulsions or gang.launcher.repulsions:
            request = request_for(self._view, gang, pool, gang.demand.workers, launcher=True)
            self._would_fit[key] = fits(self._view, request, Scenario.IDLE) is not None
        return self._would_fit[key]

    def add(self, gang: Gang, usage: QuotaUsage, *, starved: bool) -> None:
        """A starved gang holds nodes against everybody; one inside its guarantee, against borrowers."""
        self._unchosen.append((gang, usage, starved))
        self._view.blockers.setdefault(("", usage.pool), gang.key)

    def against(self, *, borrower: bool) -> set[str]:
        """Nodes are chosen only now that somebody might otherwise take them."""
        for gang, usage, starved in self._unchosen:
            nodes = self._choose(gang, usage.pool)
            self._from_borrowers |= nodes
            if starved:
                self._from_all |= nodes
        self._unchosen = []
        return self._from_borrowers if borrower else self._from_all

    def _choose(self, gang: Gang, pool: str) -> set[str]:
        view, launcher = self._view, gang.launcher.shape
        request = request_for(view, gang, pool, gang.demand.workers, launcher=True, held=self._from_borrowers)
        # A launcher that will easily find a place must not keep every other launcher off a node.
        modest = not launcher.amount(view.pools.resource(pool))
        modest = modest and feasible_nodes(view, launcher, pool, Scenario.SHRUNK).total > 0
        return {
            assignment.node
            for assignment in fits(view, request, Scenario.IDLE) or ()
            if assignment.slot != LAUNCHER or not modest
        }
