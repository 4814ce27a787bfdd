"""All gangs, and which of them the next pass must look at."""

import math
from collections.abc import Iterable
from dataclasses import replace

from sortedcontainers import SortedList

from admission.model.jobs import Job, orphans_job
from admission.model.keys import JobKey, Key
from admission.model.pods import Pod
from admission.planner.state.gang import Gang


class DirtyGangs:
    """A pass looks again only at the gangs that an event or a timer has marked."""

    def __init__(self) -> None:
        self.changed = True  # whether any event has come since the last pass
        self.keys: dict[JobKey, None] = {}
        self.synced: dict[JobKey, None] = {}  # rebuilt, and not yet decided about
        self._left = self._setbacks = self._cut_short = 0
        self._put_off = False
        self._timers: dict[JobKey, float] = {}
        self._by_time: SortedList[tuple[float, JobKey]] = SortedList()

    @property
    def next_timer(self) -> float:
        return self._by_time[0][0] if self._timers else math.inf

    def touch(self, keys: Iterable[JobKey] = ()) -> None:
        """Marks these gangs, and asks for a pass."""
        self.changed = True
        for key in keys:
            self.keys[key] = None

    def keep(self, key: JobKey) -> None:
        """Marks a gang for the next pass, without asking for one."""
        self.keys[key] = None

    def set_timer(self, key: JobKey, moment: float) -> None:
        if moment < self._timers.get(key, math.inf):
            self.cancel_timer(key)
            self._timers[key] = moment
            self._by_time.add((moment, key))

    def cancel_timer(self, key: JobKey) -> None:
        if key in self._timers:
            self._by_time.remove((self._timers.pop(key), key))

    def take(self, now: float) -> list[JobKey]:
        while self.next_timer <= now:
            _, key = self._by_time.pop(0)
            self.keys[key] = None
            del self._timers[key]
        self._put_off &= not self.changed
        keys, self.keys, self.changed = list(self.keys), {}, False
        return keys

    def note_synced(self, key: JobKey, needs_a_look: bool = True) -> None:
        if needs_a_look:
            self.synced[key] = None
        else:
            self.synced.pop(key, None)

    def note_progress(self, left: int) -> bool:
        """`left` counts what a pass has not taken in. Returns whether that is nothing."""
        self._setbacks += left >= self._left > 0
        self._left = left
        self.changed |= self.behind
        return not left

    @property
    def behind(self) -> bool:
        return self._left > 0

    def may_cut_short(self) -> bool:
        self._cut_short = (self._cut_short + 1) % 8
        return self._cut_short > 0

    def note_put_off(self) -> None:
        self._put_off = True

    def take_put_off(self) -> bool:
        """Whether the last pass left steps to this one, and nothing has happened since."""
        was, self._put_off = self._put_off, False
        return was

    def note_whole_pass(self) -> None:
        self._cut_short = self._setbacks = 0

    @property
    def urgency(self) -> int:
        """Grows while events outrun the passes, so that decisions are not put off for good."""
        return 1 + self._setbacks // 4


class Gangs(dict[JobKey, Gang]):
    """A gang is made for a job, or for a pod whose job has not been seen. It lasts until both have gone."""

    def __init__(self, dirty: DirtyGangs) -> None:
        self._dirty = dirty
        self._by_pod: dict[Key, Gang] = {}

    def of_pod(self, key: Key) -> Gang | None:
        return self._by_pod.get(key)

    def put_job(self, key: JobKey, job: Job | None) -> None:
        gang, gone = self.get(key), job is None or job.deleted
        if gang is None or gang.gone != gone or gang.job != job:
            self._dirty.touch([key])
        if gang:
            gang.put_job(job)
        elif job:
            self[key] = Gang(key, job, gone)

    def put_pod(self, key: Key, pod: Pod | None) -> None:
        old = None
        if gang := self._by_pod.pop(key, None):
            old = gang.pop_pod(key[1])
            if pod and pod.member and (pod.uid, pod.member) == (old.uid, old.member):
                pod = replace(pod, position=old.position)
        changed = old != pod
        if gang and changed:
            self._dirty.touch([gang.key])
        if pod and pod.job:
            if pod.job not in self:
                self[pod.job] = Gang(pod.job, orphans_job(pod.job), gone=True)
            gang = self._by_pod[key] = self[pod.job]
            gang.put_pod(pod, old, changed)
            if changed:
                self._dirty.touch([gang.key])

    def remove_if_empty(self, gang: Gang) -> None:
        if gang.gone and not gang.pods:
            del self[gang.key]
