"""Joins the queues into trees by their parents."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from admission.model.policies import Problem, QueuePolicy

_STRICTNESS = ("None", "Hold", "HoldAndDrain")


def in_trees(written: Mapping[str, QueuePolicy]) -> dict[str, QueuePolicy]:
    """Each policy, completed from its place. One whose way up is broken is cut off at the break."""
    breaks = {name: problem for name in written if (problem := _break_at(name, written))}
    children = defaultdict[str, list[str]](list)
    for name, policy in sorted(written.items()):
        if policy.parent and name not in breaks:
            children[policy.parent].append(name)

    placed: dict[str, QueuePolicy] = {}
    waiting = [name for name, policy in written.items() if not policy.parent or name in breaks]
    while waiting:
        policy = written[name := waiting.pop()]
        parent = placed[policy.parent] if policy.parent and name not in breaks else None
        placed[name] = _placed(policy, tuple(children.get(name, ())), breaks.get(name), parent, written)
        waiting += placed[name].children
    return {name: placed[name] for name in written}


def bare_trees(parents: Mapping[str, str | None]) -> dict[str, QueuePolicy]:
    """Only the queues' places, for a reader to whom nothing else in the policies matters."""
    return in_trees({name: QueuePolicy(name, parent=parent) for name, parent in parents.items()})


def _break_at(name: str, written: Mapping[str, QueuePolicy]) -> Problem | None:
    if not (parent := written[name].parent):
        return None
    if parent not in written:
        fix = "create that QueuePolicy, or correct spec.parent"
        return Problem("ParentNotFound", f"queue {name} has the parent {parent}, which does not exist; {fix}")
    if written[parent].local_queue:
        problem = f"queue {name} has the parent {parent}, whose quota is Kueue's"
        return Problem("ParentIsKueues", f"{problem}; correct spec.parent, or give {parent} quotas")
    seen = {name: None}
    while parent in written and parent not in seen:
        seen[parent] = None
        parent = written[parent].parent or ""
    if parent != name:
        return None
    circle = " -> ".join((*seen, name))
    return Problem("ParentCycle", f"the parents form a cycle, {circle}; remove spec.parent from one of them")


def _placed(
    policy: QueuePolicy,
    children: tuple[str, ...],
    problem: Problem | None,
    parent: QueuePolicy | None,
    written: Mapping[str, QueuePolicy],
) -> QueuePolicy:
    ancestors = (parent.name, *parent.ancestors) if parent else ()
    by_user = bool(policy.half_life) or any(_limits_users(written[n]) for n in (policy.name, *ancestors))
    if not (parent or children or problem or by_user):
        return policy
    if parent and _STRICTNESS.index(parent.stop_policy) > _STRICTNESS.index(policy.stop_policy):
        policy = replace(policy, stop_policy=parent.stop_policy, stopped_by=parent.stopped_by or parent.name)
    if spare := {pool for name in ancestors for pool in written[name].spare_pools}:
        quotas = (each._replace(spare_only=each.spare_only or each.pool in spare) for each in policy.quotas)
        policy = replace(policy, quotas=tuple(quotas))
    detached = parent.detached if parent else problem
    return replace(policy, ancestors=ancestors, children=children, detached=detached, by_user=by_user)


def _limits_users(policy: QueuePolicy) -> bool:
    return policy.max_jobs_per_user < math.inf or any(quota.per_user for quota in policy.quotas)


def with_descendants(name: str, policies: Mapping[str, QueuePolicy]) -> frozenset[str]:
    return frozenset((name, *(each.name for each in policies.values() if name in each.ancestors)))


def depth_first(placed: Mapping[str, QueuePolicy]) -> Iterator[QueuePolicy]:
    """Each queue before its children, and siblings by name."""
    waiting = sorted((name for name, policy in placed.items() if not policy.ancestors), reverse=True)
    while waiting:
        yield (policy := placed[waiting.pop()])
        waiting += reversed(policy.children)
