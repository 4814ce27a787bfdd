"""Other choices of elastic workers than those that are marked spare.

Any of a gang's training workers may leave, as long as its minimum stays. So a preemptor that needs certain
nodes can have the workers on those, and the gang keeps the others.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import combinations, islice

from admission.model.shapes import Shape
from admission.planner.cluster_state import ClusterState
from admission.planner.placement.ordering import best_nodes
from admission.planner.placement.prefilter import feasible_nodes, fits_anywhere
from admission.planner.placement.search import would_place
from admission.planner.preemption.candidates import Candidate, worker_of
from admission.planner.preemption.simulate import Simulation
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, Preemptibility, Scenario
from admission.planner.state.spare_workers import most_needed_first, trains

FURTHER_NODES = 24  # that are looked at, besides two for each of the preemptor's workers
MOST_COMBINATIONS = 1000
_ELASTIC = (Preemptibility.MOVABLE, Preemptibility.SPARE)


def spare_count(cluster: ClusterState, gang: Gang) -> int:
    """How many of its training workers it can do without."""
    spare = (each for each in gang.assignments.workers() if each.preemptibility is Preemptibility.SPARE)
    return sum(trains(gang, each, cluster.cache) for each in spare)


def is_on_reserved_nodes(simulation: Simulation, gang: Gang) -> bool:
    """With a spare worker. That would join its minimum, and so stay there, if another worker were taken."""
    cluster, reserved = simulation.cluster, simulation.request.reserved
    spare = [each.node for each in gang.assignments.workers() if each.preemptibility is Preemptibility.SPARE]
    if cluster.scaling.waits and not simulation.held_nodes.isdisjoint(spare):
        return True
    return reserved is not None and bool(reserved[cluster.table.rows_of(spare)].any())


def _capacity(free: Counter[str], shape: Shape) -> int:
    return max(0, min((free[resource] // amount for resource, amount in shape.requests), default=0))


def _nodes_to_clear(simulation: Simulation) -> list[str]:
    """First those on which the preemptor would go if no elastic worker were there, then the emptiest."""
    cluster, request, scenario = simulation.cluster, simulation.request, Scenario.NO_ELASTIC_WORKERS
    names = [each.node for each in would_place(cluster, request, scenario) or ()] if request.topology else []
    for info, count in request.pods:
        if info is not request.worker and fits_anywhere(cluster, info.shape, request.pool, Scenario.VACATED):
            continue
        cluster.cache.spend(40)
        nodes = feasible_nodes(cluster, info.shape, request.pool, scenario).within(simulation.useful_nodes)
        now = feasible_nodes(cluster, info.shape, request.pool, Scenario.VACATED).by_row(
            len(cluster.table.names)
        )
        rows, _ = best_nodes(cluster, info.shape, scenario, nodes.within(nodes.by_row(len(now)) > now))
        names += (cluster.table.names[row] for row in rows[: FURTHER_NODES + 2 * count])
    return list(dict.fromkeys(names))


def node_by_node(simulation: Simulation, allowance: Callable[[Gang], int | None]) -> Iterator[Candidate]:
    """From each node, the workers whose leaving lets more of the preemptor's pods on.

    `allowance` says how many training workers a gang may lose; None if it may not be touched.
    """
    cluster, left = simulation.cluster, dict[Gang, int | None]()
    shapes = [info.shape for info, _ in simulation.request.pods]
    for node in _nodes_to_clear(simulation):
        state = cluster.cache.nodes[node]
        elastic = [each for each in state.assignments if each.gang and each.preemptibility in _ELASTIC]
        elastic.sort(
            key=lambda each: (
                -each.info.shape.amount(state.resource),
                -each.preemptibility,
                each.gang,
                each.position,
            )
        )
        free, taken, needed = Counter(state.free[Scenario.VACATED]), list[tuple[Gang, Assignment, bool]](), 0
        room = [_capacity(free, shape) for shape in shapes]
        cluster.cache.spend(4 + 4 * len(elastic))
        for worker in elastic:
            assert worker.gang
            gang = cluster.gangs[worker.gang]
            if gang not in left:
                left[gang] = allowance(gang)
            counts, allowed = trains(gang, worker, cluster.cache), left[gang]
            if allowed is not None and allowed >= counts + sum(c for g, _, c in taken if g is gang):
                taken.append((gang, worker, counts))
                free.update(dict(worker.info.shape.requests))
                before, room = room, [_capacity(free, shape) for shape in shapes]
                if room[0] > before[0] or any(
                    now and not then for now, then in zip(room, before, strict=True)
                ):
                    needed = len(taken)
        for gang, worker, counts in taken[:needed]:
            left[gang] = (left[gang] or 0) - counts
            yield worker_of(cluster, gang, worker)


def ways_to_shrink(simulation: Simulation, gang: Gang) -> tuple[list[Candidate], Iterator[list[Candidate]]]:
    """All the workers that it could lose, and each different choice of as many as it can lose at once."""
    cluster = simulation.cluster
    workers = [
        each for each in reversed(most_needed_first(gang, cluster.cache)) if each.preemptibility in _ELASTIC
    ]
    idle = [worker_of(cluster, gang, each) for each in workers if not trains(gang, each, cluster.cache)]
    busy = [worker_of(cluster, gang, each) for each in workers if trains(gang, each, cluster.cache)]
    busy, count = list(filter(simulation.matters, busy)), spare_count(cluster, gang)

    def choices() -> Iterator[list[Candidate]]:
        seen = set[tuple[str, ...]]()
        for choice in islice(combinations(busy, min(count, len(busy))), MOST_COMBINATIONS):
            if (nodes := tuple(sorted(each.assignments[0].node for each in choice))) not in seen:
                seen.add(nodes)
                yield [*idle, *choice]

    return [*idle, *(busy if count else ())], choices()
