"""Microsoft's Philly trace: `cluster_job_log`, in which a job lists its attempts to run."""

from datetime import datetime

from admission.model.keys import Json
from tidegate.simulator.formats.rows import Cause, JsonFormat, Row, given


def _translate(number: int, job: Json) -> Row:
    """A job has the GPUs of its first attempt, and runs as long as all its attempts together."""
    attempts = [each for each in job["attempts"] or () if given(each.get("start_time"))]
    if not attempts:
        return Row(number, {}, Cause.NEVER_STARTED)
    if not given(attempts[-1].get("end_time")):
        return Row(number, {}, Cause.NO_END)
    servers: list[Json] = next((each["detail"] for each in attempts if each.get("detail")), [])
    cells = {
        "name": given(job["jobid"]),
        "id": given(job["jobid"]),
        "queue": given(job.get("vc")),
        "user": given(job.get("user")),
        "submit_seconds": given(job.get("submitted_time")),
        "gpus": str(sum(len(server["gpus"]) for server in servers)),
        "nodes": str(len(servers)),
        "run_seconds": f"{sum(_seconds(each) for each in attempts if given(each.get('end_time'))):.0f}",
    }
    return Row(number, cells, None, "had several attempts, which run as one" if len(attempts) > 1 else "")


def _seconds(attempt: Json) -> float:
    start, end = (datetime.fromisoformat(attempt[key]) for key in ("start_time", "end_time"))
    return max(0, (end - start).total_seconds())


PHILLY = JsonFormat("Philly", lambda each: "jobid" in each and "attempts" in each, _translate)
