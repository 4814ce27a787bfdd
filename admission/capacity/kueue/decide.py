"""Decides the writes that bring a job's Workloads into line with the job. Pure."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count, islice

from admission.capacity.kueue import writes
from admission.capacity.kueue.holding import Holding
from admission.capacity.kueue.specs import extra_for, extra_name, set_counts
from admission.capacity.kueue.workloads import Condition, Workload
from admission.capacity.kueue.writes import Write
from admission.kinds.registry import KINDS
from admission.model.status import Grant
from admission.model.times import FIRST_BACKOFF, backoff, format_duration, format_time

PENDING_EXTRAS = 4  # the most that one job has waiting in Kueue

# Why Requeued is false. Tidegate lifts the first three, and Kueue the rest.
NO_NODES, WRONG_FLAVOR, JOB_REQUEUED = "NodesDidNotFit", "NotInBaseFlavor", "JobRequeued"
DEACTIVATED = "Deactivated"
KUEUE_LIFTS = (DEACTIVATED, "PodsReadyTimeout", "AdmissionCheck", "ClusterQueueStopped", "LocalQueueStopped")


def disown(workloads: Iterable[Workload], job_uid: str | None) -> list[Write]:
    """Deletes Tidegate's Workloads that belong to any job but this one."""
    return [writes.delete(w) for w in workloads if w.role and w.job_uid != job_uid and not w.deleted]


def decide(holding: Holding) -> list[Write]:
    job = holding.job
    if job.status.grant and not job.status.grant.from_kueue:
        return disown(filter(None, (holding.base, *holding.extras)), None)
    decided = (*_shed_extras(holding), *_tend_base(holding))
    if holding.grant and holding.base and holding.base.usable:
        decided += (*_tend_extras(holding, holding.base, {write.name for write in decided}),)
    return [write for write in decided if not (write.seen and write.seen.deleted)]


def _tend_base(holding: Holding) -> Iterator[Write]:
    job, base, now = holding.job, holding.base, holding.now
    if holding.grant:
        if base and base.usable:
            readiness = _readiness(holding.grant, now)
            if base.condition("PodsReady").reason != readiness.reason:
                yield writes.report(base, "PodsReady", readiness)
            elif (unneeded := _unneeded(holding, base)) != base.reclaimable:
                yield writes.reclaim(base, unneeded)
    elif holding.placed and (base is None or base.reserved):
        return  # The quota of its last run goes back when the pods have gone.
    elif base is None:
        if holding.ask and not holding.rival and holding.reached(job.status.not_before or 0):
            yield writes.create(holding.ask)
    elif job.finished:
        if not base.finished:
            outcome = "Succeeded" if job.succeeded else "Failed"
            message = f"{KINDS[job.key.kind].title} {outcome.lower()}"
            yield writes.report(base, "Finished", Condition(True, outcome, message, now))
    elif not holding.base_is_current or holding.rival:
        yield writes.delete(base)
    elif base.reserved:
        yield from _give_back(holding, base)
    else:
        yield from _end_backoff(holding, base)


def _unneeded(holding: Holding, base: Workload) -> dict[str, int]:
    """The pods of each set whose work is done. Kueue does not let such a count fall."""
    job = holding.job
    if holding.grant is None or holding.grant.pods != job.min_pods:
        return base.reclaimable
    return dict(Counter(base.reclaimable) | (Counter(base.counts) - set_counts(job)))


def _readiness(grant: Grant, now: float) -> Condition:
    if grant.running_at is None:
        return Condition(False, "WaitForStart", "The gang is starting", now)
    if grant.degraded_at is not None:
        return Condition(False, "WaitForRecovery", "The job has lost part of its minimum gang", now)
    return Condition(True, "Started", "The gang is running", now)


def _give_back(holding: Holding, base: Workload) -> Iterator[Write]:
    """The base has quota, and the job has no pods."""
    status, now, patience = holding.job.status, holding.now, holding.policy.start_timeout
    if base.revoked:
        evicted = base.condition("Evicted")
        reason = DEACTIVATED if not base.active or evicted.reason.startswith(DEACTIVATED) else evicted.reason
        yield writes.release(base, Condition(reason not in KUEUE_LIFTS, reason, evicted.message, now))
    elif base.used or (status.not_before or 0) > now:
        at_once = (status.not_before or 0) <= now
        yield writes.release(base, Condition(at_once, JOB_REQUEUED, "Tidegate requeued the job", now))
    elif base.usable and holding.reached(base.admitted_at + patience):
        why = f"its quota went back because the nodes did not fit within {format_duration(patience)}"
        yield _back_off(holding, base, NO_NODES, why)


def _back_off(holding: Holding, workload: Workload, reason: str, why: str) -> Write:
    times = 1 + (workload.requeues if workload.condition("Requeued").reason == reason else 0)
    message = f"{why}; it asks again at {format_time(holding.now + _backoff(holding, times))}"
    return writes.release(workload, Condition(False, reason, message, holding.now), times)


def _backoff(holding: Holding, times: int) -> float:
    first = max(1.0, min(holding.policy.start_timeout, FIRST_BACKOFF))
    return backoff(first, max(0, times - 1))


def _end_backoff(holding: Holding, workload: Workload) -> Iterator[Write]:
    held = workload.condition("Requeued")
    if held.true or held.reason not in (NO_NODES, WRONG_FLAVOR, JOB_REQUEUED):
        return
    own = held.since + _backoff(holding, workload.requeues)
    if holding.reached((holding.job.status.not_before or 0) if held.reason == JOB_REQUEUED else own):
        yield writes.report(
            workload, "Requeued", Condition(True, held.reason, "The backoff is over", holding.now)
        )


def _waiting(holding: Holding) -> list[Workload]:
    """The extras that are of no use yet, those in the wrong flavor among them."""
    settled = {each.name for each in (*holding.good, *holding.revoked)}
    return [each for each in holding.extras if each.name not in settled]


def _shed_extras(holding: Holding) -> Iterator[Write]:
    """Extras stand for no pod in particular. Whichever worker has left, a revoked one goes first."""
    surplus = max(0, holding.covered + len(holding.revoked) - holding.occupied)
    if not holding.placed and not holding.grant:
        surplus = len(holding.extras)
    unneeded = len(holding.good) if not holding.grant else max(0, holding.covered - holding.wanted)
    unused = sorted(holding.good, key=lambda each: (each.used, -each.admitted_at))[:unneeded]
    yield from map(writes.delete, [*holding.revoked, *unused][:surplus])
    lacking = max(0, holding.wanted - holding.covered) if holding.base and holding.base.usable else 0
    yield from map(writes.delete, _waiting(holding)[lacking:])


def _tend_extras(holding: Holding, base: Workload, shed: set[str]) -> Iterator[Write]:
    job, waiting = holding.job, _waiting(holding)
    for extra in (each for each in waiting if each.name not in shed):
        if extra.usable:
            yield _back_off(holding, extra, WRONG_FLAVOR, "the job's other workers are in another flavor")
        else:
            yield from _end_backoff(holding, extra)

    ready = sum(pod.ready and pod.live and pod.worker for pod in holding.placed)
    kept = sorted((each for each in holding.good if each.name not in shed), key=lambda each: not each.used)
    for extra in kept[: max(0, ready - base.workers)]:
        if not extra.used:
            yield writes.report(
                extra, "PodsReady", Condition(True, "Started", "A worker is ready", holding.now)
            )

    # While Kueue is taking quota back for somebody, a new extra could only slip in ahead of them.
    if not holding.revoked and not holding.rival:
        taken = {each.name for each in holding.extras}
        names = (name for number in count(1) if (name := extra_name(job, number)) not in taken)
        lacking = min(holding.wanted - holding.covered, PENDING_EXTRAS) - len(waiting)
        for name in islice(names, max(0, lacking)):
            yield writes.create(extra_for(job, name, base, holding.setup))
