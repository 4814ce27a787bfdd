"""What a job needs, and what there is for it: quota, free nodes, and who has the rest."""

from collections.abc import Iterator

from admission.cluster.resources import CAPACITY_POOLS, QUEUE_POLICIES
from admission.model.quantities import format_amount
from admission.model.selectors import Selector
from admission.model.shapes import Shape
from admission.model.words import amount_of, counted
from admission.planner.diagnostics.reasons import Diagnoser, describe_shape
from admission.planner.placement.search import feasible_nodes
from admission.planner.state.failing_nodes import Verdict
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Scenario
from admission.planner.view import View
from tidegate.reports.snapshot import Snapshot

MOST = 8  # lines in a list


def at_most(lines: list[str]) -> list[str]:
    return lines if len(lines) <= MOST + 1 else [*lines[:MOST], f"and {len(lines) - MOST} more"]


def where(pool: str) -> str:
    return f"pool {pool}" if pool else "the cluster"


def needs(gang: Gang) -> Iterator[str]:
    job, demand = gang.job, gang.demand
    if demand.workers:
        each = "each " if demand.workers > 1 else ""
        yield f"{counted(demand.workers, 'worker')}, {each}with {_wants(demand.worker)}"
    yield f"a launcher with {_wants(gang.launcher.shape)}"
    if job.status.declared:
        low, high = job.status.declared
        yield f"it is elastic: {low} to {high} processes, on {job.min_workers} to {job.max_workers} workers"
    if job.required_topology:
        yield f"all workers within one {job.required_topology}"
    if unjudged := dict.fromkeys(demand.worker.unjudged + gang.launcher.shape.unjudged):
        yield f"{', '.join(unjudged)}, which only the scheduler judges"


def _wants(shape: Shape) -> str:
    places = [_selects(shape.selector)] if shape.selector else []
    if shape.terms:
        places.append(" or ".join(map(_selects, shape.terms)))
    return describe_shape(shape) + (f", on a node with {' and '.join(places)}" if places else "")


def _selects(selector: Selector) -> str:
    return ", ".join(
        f"{key}={values[0]}"
        if operator == "In" and len(values) == 1
        else f"{key} {operator} {','.join(values)}".rstrip()
        for key, operator, values in selector
    )


def quota(snapshot: Snapshot, gang: Gang) -> Iterator[str]:
    """As the controller last reported it, which a user who sees only the policies can read too."""
    if local_queue := snapshot.view.policy(gang).local_queue:
        yield f"kept by Kueue, in LocalQueue {local_queue}"
        return
    for account in snapshot.status_of(QUEUE_POLICIES, gang.job.queue).get("pools") or ():
        if gang.demand.charge(account["resource"]) and gang.pool in ("", account["pool"]):
            yield (
                "pool {pool}: the queue uses {used} {resource}; "
                "its guarantee is {guaranteed} and its limit {limit}"
            ).format_map(account)


def free_as_reported(snapshot: Snapshot, gang: Gang) -> Iterator[str]:
    for pool in (each.pool for each in snapshot.view.policy(gang).quotas):
        status, resource = snapshot.status_of(CAPACITY_POOLS, pool), snapshot.view.pools.resource(pool)
        if "free" in status and gang.demand.charge(resource):
            yield f"pool {pool}: {status['free']} of {status['capacity']} {resource}"


def room(view: View, gang: Gang, pool: str, scenario: Scenario = Scenario.NOW) -> int:
    """For how many more of its workers."""
    return feasible_nodes(view, gang.worker.shape, pool, scenario).total


def free(view: View, gang: Gang, pool: str) -> str:
    figures = []
    if resource := view.pools.resource(pool):
        amount = format_amount(view.feasibility.free(resource, pool, Scenario.NOW), resource)
        nodes = counted(len(view.pools[pool].nodes), "node")
        figures.append(f"{amount} of {amount_of(view.pools[pool].capacity, resource)} on {nodes}")
    if gang.demand.workers:
        now, shrunk = room(view, gang, pool), room(view, gang, pool, Scenario.SHRUNK)
        later = f" ({shrunk} if elastic jobs shrink and leaving pods go)" if shrunk > now else ""
        figures.append(f"room for {counted(now, 'such worker')}{later}")
    return f"{where(pool)}: {'; '.join(figures) or 'any node may take the launcher'}"


def ruled_out(
    diagnoser: Diagnoser, gang: Gang, pool: str, scenario: Scenario = Scenario.NOW
) -> Iterator[str]:
    shapes = {"": gang.worker.shape} if gang.demand.workers else {}
    if not gang.admitted and not feasible_nodes(diagnoser.view, gang.launcher.shape, pool, scenario).total:
        shapes[", for the launcher"] = gang.launcher.shape
    for role, shape in shapes.items():
        for why, number in diagnoser.census(shape, pool, scenario).most_common():
            yield f"{where(pool)}{role}: {counted(number, 'node')} {why}"


def holders(view: View, gang: Gang, pool: str) -> list[str]:
    """The other jobs that are charged in the pool, largest first."""
    resource = view.pools.resource(pool)
    held = sorted(
        (-amount, other.name, queue)
        for other in view.gangs.values()
        for (queue, in_pool), charged in other.charges.items()
        if in_pool == pool and other is not gang and (amount := sum(charged))
    )
    return at_most(
        [f"{name} (queue {queue}): {amount_of(-less, resource)} in pool {pool}" for less, name, queue in held]
    )


def failing(view: View, pools: list[str]) -> list[Verdict]:
    verdicts = sorted(view.failing.verdicts.items())
    return [verdict for node, verdict in verdicts if view.cache.node_state(node).pool in ("", *pools)][:MOST]
