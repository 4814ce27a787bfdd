"""Makes room for a gang: tries what is on offer until it fits, then hands back all that it does not need."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from admission.model.reasons import Cause
from admission.planner.cycle import Cycle
from admission.planner.decisions import Event, EventReason
from admission.planner.placement.search import Request, might_fit, place
from admission.planner.preemption.candidates import Candidate, PreemptionPolicy, lost_work
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, Scenario

RETRIES = 8  # searches after one that took more than the gang's rights allow
LONE_VICTIMS = 8  # gangs tried alone in place of several


class Targets(NamedTuple):
    assignments: list[Assignment]
    taken: list[Candidate]


class Simulation:
    """Tries offers on the ledger, and leaves it as it was."""

    def __init__(
        self, cycle: Cycle, request: Request, usage: QuotaUsage | None = None, charge: int = 0
    ) -> None:
        self.view, self.request, self.usage = cycle.view, request, usage
        self.over_limit = charge - usage.available(Scenario.SOON) if usage else 0
        self.effort = 0

    def run(self, candidates: Iterable[Candidate]) -> Targets | None:
        with self.view.feasibility.tentatively():
            return self._search(candidates)

    def _search(self, candidates: Iterable[Candidate]) -> Targets | None:
        cache, lifted, short, next_try = self.view.cache, list[Candidate](), self.over_limit, 0
        assignments = self._place(short)
        for candidate in candidates if assignments is None else ():
            self.effort += len(candidate.assignments)
            # An offer helps if it frees a node that the gang could use, or quota that it lacks.
            frees_quota = candidate.usage is self.usage and short > 0
            if not frees_quota and not any(map(self._could_host, candidate.assignments)):
                continue
            cache.remove(candidate.assignments)
            lifted.append(candidate)
            short -= candidate.charge if candidate.usage is self.usage else 0
            if (
                len(lifted) >= next_try
                and short <= 0
                and might_fit(self.view, self.request.demand, self.request.pool, Scenario.SOON)
            ):
                if (assignments := self._place(short)) is not None:
                    break
                next_try = len(lifted) * 5 // 4 + 1
        if assignments is None and lifted:
            assignments = self._place(short)
        if assignments is None:
            cache.add(assignment for candidate in lifted for assignment in candidate.assignments)
            return None
        taken = self._hand_back(lifted, assignments, short)
        cache.remove(assignments)
        cache.add(assignment for candidate in taken for assignment in candidate.assignments)
        return Targets(assignments, taken)

    def _place(self, short: float) -> list[Assignment] | None:
        return place(self.view, self.request, Scenario.SOON) if short <= 0 else None

    def _could_host(self, assignment: Assignment) -> bool:
        request, node_state = self.request, self.view.cache.node_state(assignment.node)
        shapes = (member.shape for member in (request.worker, request.launcher) if member)
        barred = assignment.node in request.held or assignment.node in request.avoid
        return not barred and any(node_state.capacity_for(shape, Scenario.IDLE) for shape in shapes)

    def _hand_back(
        self, lifted: list[Candidate], assignments: list[Assignment], short: float
    ) -> list[Candidate]:
        cache, taken = self.view.cache, list[Candidate]()
        on_node: dict[str, list[Assignment]] = {}
        for assignment in assignments:
            on_node.setdefault(assignment.node, []).append(assignment)
        evicted: set[Gang] = set()
        for candidate in reversed(lifted):
            cache.add(candidate.assignments)
            own = candidate.charge if candidate.usage is self.usage else 0
            crowded = (
                ours for assignment in candidate.assignments for ours in on_node.get(assignment.node, ())
            )
            harmless = short + own <= 0 and all(cache.nodes[s.node].bears(s, Scenario.SOON) for s in crowded)
            if harmless and candidate.gang not in evicted:
                short += own
                continue
            cache.remove(candidate.assignments)
            taken.append(candidate)
            if candidate.whole:
                evicted.add(candidate.gang)
        return taken


def find_room(simulation: Simulation, policy: PreemptionPolicy, evicting: bool) -> Targets | None:
    """Shrinking comes first. Whole gangs are added only as far as that is not enough."""
    refused: set[Assignment] = set()

    def search(gangs: Iterable[Candidate]) -> Targets | None:
        candidates = chain(policy.spare_candidates(evicting), gangs)
        return simulation.run(
            candidate for candidate in candidates if refused.isdisjoint(candidate.assignments)
        )

    for _ in range(RETRIES):
        targets = search(policy.victim_candidates() if evicting else ())
        if targets is None:
            return None
        if excess := policy.excess(targets.taken):
            refused.update(excess.assignments)
            continue
        for victim in _cheaper_alone(policy, targets):
            if (better := search([victim])) and not policy.excess(better.taken):
                return better
        return targets
    return None


def _cheaper_alone(policy: PreemptionPolicy, targets: Targets) -> list[Candidate]:
    """Taking the cheapest first can add up to more lost work than one larger gang would lose."""
    cycle, evicted = policy.totals.cycle, [candidate for candidate in targets.taken if candidate.whole]
    if len(evicted) < 2:
        return []
    lost = sum(lost_work(cycle, candidate.gang, candidate.charge) for candidate in evicted)
    largest = max(candidate.charge for candidate in evicted)
    peers = {(candidate.usage, candidate.gang.priority) for candidate in evicted}
    larger = (
        v for v in policy.victim_candidates() if v.charge > largest and (v.usage, v.gang.priority) in peers
    )
    return [victim for victim in larger if lost_work(cycle, victim.gang, victim.charge) < lost][:LONE_VICTIMS]


def shrink(cycle: Cycle, taken: list[Candidate], cause: Cause, why: str, taker: Gang | None = None) -> None:
    donors: dict[Gang, list[Assignment]] = {}
    for candidate in taken:
        if candidate.gang.admitted:
            donors.setdefault(candidate.gang, []).extend(candidate.assignments)
    for donor, assignments in donors.items():
        cycle.drop(donor, assignments)
        cycle.resize(donor, cause, why, taker.key if taker else None)


def commit_preemption(cycle: Cycle, taker: Gang, targets: Targets) -> bool:
    """Evicts and shrinks as the deal says, and seats the taker; unless a donor is busy, and it must wait."""
    if any(candidate.gang.write_in_flight for candidate in targets.taken):
        return False
    for victim in (candidate.gang for candidate in targets.taken if candidate.whole):
        if victim.job.queue == taker.job.queue:
            cause, right = Cause.PREEMPTED, f"has priority {taker.priority} against {victim.priority}"
        else:
            cause, right = Cause.RECLAIMED, f"reclaims the guarantee of queue {taker.job.queue}"
        taker.evicted_others_at = cycle.now
        cycle.requeue(victim, cause, f"{taker.name} {right}", leaving_for=taker.key)
        note = Event(
            taker.job, EventReason.PREEMPTING, f"evicting {victim.name}, because this job {right}", cause
        )
        cycle.change(victim).notes.append(note)
    shrink(cycle, targets.taken, Cause.WAITING_GANG, f"to make room for {taker.name}", taker)
    cycle.cache.add(targets.assignments)
    return True
