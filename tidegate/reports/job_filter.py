"""Which jobs a list shows."""

from typing import NamedTuple

from admission.model.keys import Json


class JobFilter(NamedTuple):
    namespace: str | None = None
    queue: str | None = None
    user: str | None = None
    states: frozenset[str] = frozenset()  # or reasons, or outcomes
    search: str = ""  # words, each of which must be somewhere in its names or its reason

    def matches(self, job: Json) -> bool:
        """For a job's summary."""
        if any(wanted and wanted != job[name] for name, wanted in zip(self._fields[:3], self, strict=False)):
            return False
        if self.states and self.states.isdisjoint((job["state"], job["reason"], job["outcome"])):
            return False
        if not self.search:
            return True
        text = "{namespace}/{name} {kind}/{name} {queue} {state} {reason} ".format(**job) + (
            job["user"] or ""
        )
        return all(word in text.casefold() for word in self.search.casefold().split())
