"""How far the operator of one job kind has got with its work.

An operator serves jobs in turn, often at a few requests a second. So after a burst a job can wait long for
its pods, and requeuing it would only add to the work. While the operator still serves what was asked of it
earlier, that job's timeouts do not run.
"""

from bisect import bisect_left, bisect_right

from admission.model.keys import JobKey
from admission.model.reasons import State
from admission.planner.state.gang import Gang

MOST_KEPT = 10_000
# A job that changes while it is being synced joins the operator's queue again only when that sync ends, so
# requests made this much later can be ahead of it. Such a sync takes about 2 s at five requests a second.
LONGEST_SYNC = 10.0


class OperatorProgress:
    def __init__(self) -> None:
        # Both ascend. A request that was made later and served sooner than another tells nothing.
        self._asked: list[float] = []
        self._served: list[float] = []
        # The most workers that each gang has had since its admission, and when the last of those was made.
        self._made: dict[JobKey, tuple[int, float]] = {}

    def observe(self, gang: Gang) -> None:
        job, status = gang.job, gang.status
        if not gang.admitted:
            self._made.pop(gang.key, None)
            if gang.state is State.QUEUED and job.shown_suspended and job.shown_at:
                self._add(status.queued_at, job.shown_at)
            return
        made = [pod.created for pod in gang.pods.values() if pod.worker]
        if len(made) > self._made.get(gang.key, (0, 0.0))[0]:
            self._made[gang.key] = len(made), max(made)
            # A job that it has not dealt with before has been in its queue since it was submitted.
            self._add(gang.grant.resized_at if job.shown_at else status.queued_at, max(made))

    def starting_since(self, gang: Gang) -> float:
        """When an admitted gang's startTimeout began: each new worker pod restarts it."""
        return max(gang.grant.admitted_at, self._made.get(gang.key, (0, 0.0))[1])

    def last_served(self, asked_at: float) -> float:
        """When it last served a request that can be ahead of one made at this moment."""
        return self._last_served(asked_at + LONGEST_SYNC)

    def _last_served(self, asked_by: float) -> float:
        index = bisect_right(self._asked, asked_by)
        return self._served[index - 1] if index else 0.0

    def _add(self, asked: float, served: float) -> None:
        if served > max(asked, self._last_served(asked)):
            outdated = slice(bisect_left(self._asked, asked), bisect_right(self._served, served))
            self._asked[outdated], self._served[outdated] = [asked], [served]
            del self._asked[:-MOST_KEPT], self._served[:-MOST_KEPT]
