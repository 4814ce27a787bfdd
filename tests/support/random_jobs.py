"""A seeded stream of mixed jobs. Each launcher exits once it has run for its job's time.

A launcher that is cut off, or has too few workers, hangs instead.
"""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from admission.model import keys
from sandbox.builders import mpijob
from sandbox.client import ApiError
from tests.support.steps import elastic, uid, with_priority

QUOTAS = {"vision": (4, 6), "speech": (3, 5), "interns": (0, 3)}  # guaranteed and limit, in nodes
IN_FLIGHT = 16


@dataclass(frozen=True)
class Work:
    seconds: float
    exit_code: int
    rigid: bool


class Workload:
    def __init__(self, box, observer, rng):
        self.box, self.observer, self.rng = box, observer, rng
        self.submitted, self.kinds = {}, Counter()
        self._next = None
        self._exits_at = {}

    @property
    def finished(self):
        jobs = self.observer.snapshot("mpijobs")
        return sum(job["metadata"]["labels"][keys.STATE] == "Finished" for job in jobs)

    def top_up(self):
        while len(self.submitted) - self.finished < IN_FLIGHT:
            job, work = self._next = self._next or self._draw(f"job-{len(self.submitted)}")
            try:
                self.box.api.create(job)
            except ApiError as error:
                if error.code < 500 and error.code != 409:
                    raise
                if error.code != 409:  # The API server or the webhooks are not back yet.
                    return
            self.submitted[job["metadata"]["name"]], self._next = work, None

    def running_rigid_jobs(self):
        """Those whose launchers have at least a second to go."""
        soon = time.monotonic() + 1
        pods = self.observer.snapshot("pods")
        launchers = (pod for pod in pods if soon < self._exits_at.get(uid(pod), 0) < float("inf"))
        jobs = (pod["metadata"]["labels"][keys.JOB_NAME] for pod in launchers)
        return {job for job in jobs if self.submitted[job].rigid and self.observer.is_running(job)}

    def run_launchers(self):
        for pod in self.observer.snapshot("pods"):
            metadata = pod["metadata"]
            running = pod["status"]["phase"] == "Running" and "deletionTimestamp" not in metadata
            work = self.submitted.get(metadata["labels"].get(keys.JOB_NAME))
            if running and work and metadata["labels"][keys.JOB_ROLE] == "launcher":
                now = time.monotonic()
                due = now >= self._exits_at.setdefault(uid(pod), now + work.seconds)
                if due and self.observer.is_running(metadata["labels"][keys.JOB_NAME]):
                    with suppress(ApiError):  # It has just been stopped.
                        self.box.kubelet.finish(metadata["name"], exit_code=work.exit_code)
                        self._exits_at[uid(pod)] = float("inf")

    def _draw(self, name):
        rng = self.rng
        fails, minimum, slots = rng.random() < 0.1, rng.choice((1, 1, 2, 2, 3)), rng.choice((1, 2))
        run_policy = with_priority("high") if rng.random() < 0.2 else {}
        options = {
            "queue": rng.choice(list(QUOTAS)),
            "gpus": rng.choice((2, 4, 8, 8)),
            "run_policy": run_policy | ({"backoffLimit": 0} if fails else {}),
            "slotsPerWorker": slots,
        }
        kind = rng.choice(("rigid", "elastic"))
        self.kinds[kind] += 1
        if kind == "rigid":
            job = mpijob(name, minimum, **options)
        else:
            job = elastic(name, minimum * slots, (minimum + rng.randint(1, 3)) * slots, **options)
        return self.observer.expect(job, minimum), Work(rng.uniform(0.2, 3), int(fails), kind == "rigid")
