"""The figures behind a job's place under fair share, as the controller has last reported them."""

from collections.abc import Iterator

from admission.model.policies import QueuePolicy
from admission.model.quantities import ONE
from admission.model.recent_use import PAST, RecentUse
from admission.model.times import format_duration
from admission.planner import queries
from admission.planner.queries import JobReport
from tidegate.reports.snapshot import Snapshot

MOST_RIVALS = 5
_NOTHING = RecentUse(0.0, 0, 0.0)


def describe(snapshot: Snapshot, report: JobReport) -> list[str]:
    policies, own = queries.policies(snapshot.view), report.policy
    pools = [report.status.grant.pool] if report.status.grant else [each.pool for each in own.quotas]
    lines: list[str] = []
    for pool in pools:
        for policy in (policies[name] for name in (*reversed(own.ancestors), own.name)):
            if policy.half_life:
                lines += _level(snapshot, report, policy, policy.half_life, pool)
    rule = f"a load is {PAST:g} x the recent mean + what is held, for its weight; the lowest goes first"
    return [*lines, rule] if lines else []


def _level(
    snapshot: Snapshot, report: JobReport, policy: QueuePolicy, half_life: float, pool: str
) -> Iterator[str]:
    stored, policies, now = snapshot.recent_use, queries.policies(snapshot.view), snapshot.now
    if policy.children:
        noun, path = "queue", (report.policy.name, *report.policy.ancestors)
        own = next((name for name in path if name in policy.children), None)
        rivals = {n: (stored.get((n, pool, None), _NOTHING), policies[n].weight) for n in policy.children}
    else:
        noun, own = "user", report.job.user
        waiting = (each.job.user for each in snapshot.lines.get(policy.name, ()))
        holding = (u for (q, p, u), use in stored.items() if (q, p) == (policy.name, pool) and u and use.held)
        rivals = {n: (stored.get((policy.name, pool, n), _NOTHING), 1) for n in (own, *waiting, *holding)}
    if own is None:
        return
    loads = {name: use.load_at(now, half_life) / weight / ONE for name, (use, weight) in rivals.items()}
    in_order = sorted(loads, key=lambda name: (loads[name], name != own, name))
    place = f"{noun} {own or '(not recorded)'} is number {in_order.index(own) + 1} of {len(in_order)}"
    yield f"queue {policy.name}, pool {pool}, half-life {format_duration(half_life)}: {place}"
    for name in dict.fromkeys((*in_order[:MOST_RIVALS], own)):
        use, weight = rivals[name]
        figures = f"recent mean {use.mean_at(now, half_life) / ONE:.2f}, holds {use.held / ONE:g}"
        weighted = f", weight {weight:g}" if policy.children else ""
        yield f"- {name or '(not recorded)'}: {figures}{weighted}, load {loads[name]:.2f}"
