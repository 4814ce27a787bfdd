"""The controller's counters and histograms. No metric has a label for each job."""

import time

from prometheus_client import Counter, Histogram

from admission.model.jobs import Job
from admission.model.reasons import Cause
from admission.planner.decisions import Event, EventReason

ADMISSIONS = Counter("tidegate_admissions", "Gangs admitted.", ["queue"])
RESIZES = Counter("tidegate_resizes", "Elastic jobs grown or shrunk.", ["queue", "direction", "cause"])
EVICTIONS = Counter("tidegate_evictions", "Gangs evicted for another.", ["queue", "cause"])
REQUEUES = Counter(
    "tidegate_requeues", "Gangs returned to their queue, evicted ones too.", ["queue", "cause"]
)
LOST_PODS = Counter("tidegate_lost_pods", "Pods deleted by force from nodes that were not ready.", ["queue"])
TIME_LIMITS = Counter("tidegate_time_limits", "Jobs paused at their time limit.", ["queue"])
SCALE_UPS = Counter("tidegate_scale_ups", "Requests for nodes that waiting gangs have made.", ["pool"])
FAILED_SCALE_UPS = Counter("tidegate_failed_scale_ups", "Requests for nodes that were given up.", ["pool"])
GPU_SECONDS = Counter(
    "tidegate_gpu_seconds", "Time for which jobs' pods held the pool's resource.", ["queue", "pool", "quota"]
)
LOST_SECONDS = Counter(
    "tidegate_lost_gpu_seconds", "The part of that which stopped starts wasted.", ["queue", "pool", "cause"]
)
UNMANAGED_SECONDS = Counter("tidegate_unmanaged_gpu_seconds", "The same, for pods of no queue.", ["pool"])
UNRECORDED = Counter("tidegate_usage_record_failures", "Attempts to write the usage records that failed.")
FAULTS = Counter("tidegate_controller_faults", "Unexpected errors that the controller has recovered from.")
WAIT_SECONDS = Histogram(
    "tidegate_wait_seconds",
    "Time from queued to admitted.",
    ["queue"],
    buckets=(1, 10, 60, 300, 900, 1800, 3600, 4 * 3600, 12 * 3600, 24 * 3600, 72 * 3600),
)
DRAIN_SECONDS = Histogram(
    "tidegate_drain_seconds",
    "Time that an elastic worker took to leave.",
    buckets=(1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800),
)
PLANNER_SECONDS = Histogram(
    "tidegate_planner_seconds",
    "Time that one pass of the planner took.",
    buckets=(0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5),
)


def count(job: Job, event: Event) -> None:
    match event.reason:
        case EventReason.ADMITTED:
            ADMISSIONS.labels(job.queue).inc()
            WAIT_SECONDS.labels(job.queue).observe(max(0, time.time() - job.status.queued_at))
        case EventReason.GROWN | EventReason.SHRUNK:
            RESIZES.labels(
                job.queue, "grow" if event.reason is EventReason.GROWN else "shrink", event.cause
            ).inc()
        case EventReason.TIME_LIMIT:
            TIME_LIMITS.labels(job.queue).inc()
        case EventReason.SCALING_UP:
            SCALE_UPS.labels(event.pool).inc()
        case EventReason.SCALE_UP_FAILED:
            FAILED_SCALE_UPS.labels(event.pool).inc()
        case EventReason.POD_LOST:
            LOST_PODS.labels(job.queue).inc()
        case EventReason.PREEMPTED | EventReason.REQUEUED:
            REQUEUES.labels(job.queue, event.cause).inc()
            if event.reason is EventReason.PREEMPTED:
                EVICTIONS.labels(job.queue, event.cause).inc()


def start_scaling_at_zero(pool: str) -> None:
    SCALE_UPS.labels(pool)
    FAILED_SCALE_UPS.labels(pool)


def start_usage_at_zero(queue: str, pool: str) -> None:
    for quota, cause in (("guaranteed", "eviction"), ("borrowed", "failed_start")):
        GPU_SECONDS.labels(queue, pool, quota)
        LOST_SECONDS.labels(queue, pool, cause)


def start_at_zero(queue: str) -> None:
    """Prometheus cannot see the first increase of a series that it has never seen at zero."""
    ADMISSIONS.labels(queue)
    LOST_PODS.labels(queue)
    TIME_LIMITS.labels(queue)
    WAIT_SECONDS.labels(queue)
    RESIZES.labels(queue, "grow", Cause.SPARE_CAPACITY)
    RESIZES.labels(queue, "shrink", Cause.WAITING_GANG)
    for cause in (Cause.PREEMPTED, Cause.RECLAIMED):
        EVICTIONS.labels(queue, cause)
        REQUEUES.labels(queue, cause)
