"""Turns a ledger into the pages that are to be written. It has no I/O."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby

from admission.accounting.entries import Change, Ending, Guarantee, Holder
from admission.accounting.ledger import Ledger
from admission.accounting.records import DAY, Entry, encode, render
from admission.model.keys import Json

FULL = 3000  # entries, after which a page is not written again
LARGEST = 700_000  # bytes of data in a page. etcd takes about twice that.

# A queue's guarantee in a pool, and its parent.
Guarantees = Callable[[str, str], tuple[int, str]]


class Journal:
    def __init__(self, ledger: Ledger, guarantees: Guarantees, until: float) -> None:
        """Records exist up to `until`."""
        self._ledger, self._guarantees, self.until = ledger, guarantees, until
        self.start_over(until)

    def start_over(self, until: float) -> None:
        """With a new series."""
        self.until = until
        self._begins: float | None = None
        self._numbers: dict[Holder, int] = {}
        self._stated: dict[tuple[str, str], tuple[int, str] | None] = {}
        self._page, self._entries = 0, list[Entry]()

    def advance(self, now: float) -> list[Json]:
        """Returns the records to store, in order. There are none while nothing is held."""
        records, now = [], math.floor(1000 * now) / 1000
        if self.until < self._ledger.complete_from:
            self.start_over(round(self._ledger.complete_from + 0.001, 3))
        if any(was and was[1] != self._guarantees(*key)[1] for key, was in self._stated.items()):
            self.start_over(self.until)  # A queue has one parent throughout a series.
        while self.until < now:
            midnight = (self.until // DAY + 1) * DAY
            records += self._advance(min(now, midnight))
            if self.until == midnight:
                self.start_over(midnight)
        return records

    def _advance(self, until: float) -> list[Json]:
        ledger, since = self._ledger, self.until
        changes = list(_coalesced([each for each in ledger.changes if since < each.at <= until]))
        endings = [each for each in ledger.endings if since < each.at <= until]
        if self._begins is None:
            changes += (Change(since, *each) for each in ledger.amounts_at(since).items())
        self.until = until
        if not (changes or endings or (self._begins is not None and ledger.amounts_at(until))):
            return []
        if self._begins is None:
            self._begins = since
        changes.sort(key=lambda each: (each.at, each.holder.submitted))
        for entry in list[Change | Ending]((*changes, *endings)):
            if entry.holder not in self._numbers:
                self._numbers[entry.holder] = len(self._numbers)
                self._entries.append(entry.holder)
                if entry.holder.queue:
                    self._stated.setdefault((entry.holder.queue, entry.holder.pool), None)
            self._entries.append(entry)
        self._entries += self._new_guarantees(since)
        return self._pages(self._begins, since)

    def _new_guarantees(self, at: float) -> Iterator[Guarantee]:
        waiting = list(self._stated)
        while waiting:
            queue, pool = key = waiting.pop()
            if (present := self._guarantees(queue, pool)) != self._stated[key]:
                self._stated[key] = present
                yield Guarantee(at, queue, pool, *present)
                if present[1] and (above := (present[1], pool)) not in self._stated:
                    self._stated[above] = None
                    waiting.append(above)

    def _pages(self, begins: float, complete_until: float) -> list[Json]:
        """Only the last says that the series has moved on, so a crash between two writes does no harm."""
        records: list[Json] = []
        while True:
            count = len(self._entries)
            while len(data := encode(self._entries[:count], self._numbers, begins)) > LARGEST and count > 1:
                count //= 2
            last = count == len(self._entries)
            records.append(render(begins, self._page, self.until if last else complete_until, data))
            if count >= FULL or not last:
                self._page, self._entries = self._page + 1, self._entries[count:]
            if last:
                return records


def _coalesced(changes: list[Change]) -> Iterator[Change]:
    """A gang's pods come and go one by one. This leaves two changes at most, for the same hours."""
    by_holder = defaultdict[Holder, list[Change]](list)
    for each in sorted(changes, key=lambda each: each.at):
        by_holder[each.holder].append(each)
    for holder, own in by_holder.items():
        runs, first, last = [list(run) for _, run in groupby(own, lambda e: e.by > 0)], own[0].at, own[-1].at
        if len(runs) <= 2:
            for run in runs:
                total = sum(each.by for each in run)
                yield Change(first + sum(each.by * (each.at - first) for each in run) / total, holder, total)
        else:
            mean = round(sum(each.by * (last - each.at) for each in own) / (last - first or 1))
            steps = (Change(first, holder, mean), Change(last, holder, sum(each.by for each in own) - mean))
            yield from (each for each in steps if each.by)
