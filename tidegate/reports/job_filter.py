"""Which jobs a list shows."""

from collections.abc import Iterable
from typing import NamedTuple

from admission.model.keys import Json
from admission.model.queue_tree import with_descendants
from admission.planner import queries
from tidegate.reports.snapshot import Snapshot


class JobFilter(NamedTuple):
    namespace: str | None = None
    queue: str | None = None  # with its descendants
    user: str | None = None
    states: frozenset[str] = frozenset()  # or reasons, or outcomes
    search: str = ""  # words, each of which must be somewhere in its names or its state

    def among(self, jobs: Iterable[Json], snapshot: Snapshot) -> list[Json]:
        """Of jobs' summaries."""
        queues = with_descendants(self.queue, queries.policies(snapshot.view)) if self.queue else None
        words = self.search.casefold().split()
        return [
            job
            for job in jobs
            if (not self.namespace or self.namespace == job["namespace"])
            and (not self.user or self.user == job["user"])
            and (not queues or job["queue"] in queues)
            and not (self.states and self.states.isdisjoint((job["state"], job["reason"], job["outcome"])))
            and (not words or all(map(_text(job).__contains__, words)))
        ]


def _text(job: Json) -> str:
    names = "{namespace}/{name} {kind}/{name} {queue} {state} {reason}".format(**job)
    waits = "waiting" if job["state"] == "Queued" else None
    return " ".join(filter(None, (names, job["user"], job["outcome"], waits))).casefold()
