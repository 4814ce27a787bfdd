"""How a finished job ended, as its conditions and the last pod that could end it tell it."""

from admission.model.jobs import Job
from admission.model.pods import Pod
from admission.model.reasons import Outcome
from admission.model.status import Ending

DEADLINE_EXCEEDED = "DeadlineExceeded"
BACKOFF_LIMIT_EXCEEDED = "BackoffLimitExceeded"


def ending_of(job: Job, ended: Pod | None) -> Ending:
    """`ended` is the last coordinator that was seen to end before the job did, or else the last to fail."""
    if job.succeeded:
        return Ending(Outcome.SUCCEEDED, 0)
    if ended is None or job.failure == DEADLINE_EXCEEDED:
        return Ending(Outcome.FAILED, None, job.failure)
    code, word = ended.exit or (None, "")
    cause = ended.kubelet_reason or ended.disruption or (word not in ("Error", "Completed") and word)
    return Ending(Outcome.FAILED, code, cause or job.failure)


def describe_ending(job: Job, ending: Ending) -> str:
    outcome, code, cause = ending
    if outcome is not Outcome.FAILED:
        return outcome.lower()
    if cause == DEADLINE_EXCEEDED:
        return f"failed: it ran past its activeDeadlineSeconds ({cause})"
    what = f"its {job.pod_set_at(job.coordinator).noun} " if job.coordinator else "a pod "
    what += "failed" if code is None else f"exited with code {code}"
    if cause == BACKOFF_LIMIT_EXCEEDED:
        return f"failed: {what}, with no retry left ({cause})"
    return f"failed: {what}" + (f" ({cause})" if cause else "")
