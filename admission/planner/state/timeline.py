"""When the gangs will have left their nodes, as arrays with an entry for each pod of a gang's minimum.

The arrays catch up with the gangs that have changed when they are read, so a cluster without time limits pays
only for noting those.
"""

import math
from array import array
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from admission.model.keys import JobKey
from admission.model.policies import QueuePolicy
from admission.model.recent_use import UseKey
from admission.planner.state.gang import Gang
from admission.planner.state.node_table import Mask, NodeTable, Numbers
from admission.planner.state.nodes import Assignment, Preemptibility
from admission.planner.state.tables import Memo, put

Times = NDArray[np.float64]
_COLUMNS = ("row", "account", "priority", "restartable", "ends_by", "evicted_by")
_FIRM = (Preemptibility.FIRM, Preemptibility.MOVABLE)


class Start(NamedTuple):
    """When a waiting gang will fit, and on which nodes."""

    at: float
    rows: Numbers
    evicts: bool


class _Stay(NamedTuple):
    account: int
    priority: int
    restartable: bool
    ends_by: float
    evicted_by: float  # when it would have gone, if it were evicted as soon as that is allowed


class Timeline:
    def __init__(self, table: NodeTable) -> None:
        self._table, self._nodes_version = table, -1
        self.version = 0
        self.starts = Memo[object, tuple[object, Start | None]](256)  # each with what it was worked out from
        self.limited: dict[JobKey, Gang] = {}  # the gangs that hold nodes, and have an end
        self._stays: dict[JobKey, tuple[Gang, QueuePolicy, float]] = {}  # and as of when
        self._changed: dict[JobKey, None] = {}
        self._entered: dict[JobKey, tuple[object, list[int]]] = {}
        self._accounts: dict[tuple[tuple[str, ...], str, str], int] = {}  # by path, pool and lane
        self._accounts_in: dict[UseKey, array[int]] = {}
        self._unused: list[int] = []
        self._assignments: list[Assignment | None] = []
        self._values = np.zeros((len(_COLUMNS), 0))
        self._amounts: dict[str, Times] = {}
        self._numbers: dict[str, Numbers] = {}

    def put(self, gang: Gang, policy: QueuePolicy, now: float) -> None:
        if gang.admitted or gang.nomination is not None:
            self._stays[gang.key], self._changed[gang.key] = (gang, policy, now), None
            ends = gang.schedule.duration < math.inf or gang.promise
            put(self.limited, gang.key, gang if ends else None)
        elif self._stays.pop(gang.key, None):
            self.limited.pop(gang.key, None)
            self._changed[gang.key] = None
            if gang.key not in self._entered:
                del self._changed[gang.key]

    def _account(self, gang: Gang, policy: QueuePolicy) -> int:
        path, user = (gang.job.queue, *policy.ancestors), gang.job.user if policy.by_user else ""
        if (number := self._accounts.get(key := (path, gang.pool, user))) is None:
            number = self._accounts[key] = len(self._accounts)
            for queue, whose in product(path, (None, user)):
                self._accounts_in.setdefault((queue, gang.pool, whose), array("q")).append(number)
        return number

    # Reading. Call `refresh` first.

    def column(self, name: str) -> Times:
        column: Times = self._values[_COLUMNS.index(name)]
        return column

    def numbers(self, name: str) -> Numbers:
        """The column `row` or `account`, to index with."""
        if name not in self._numbers:
            self._numbers[name] = self.column(name).astype(np.int64)
        return self._numbers[name]

    def accounts_in(self, *keys: UseKey) -> Numbers:
        return np.frombuffer(b"".join([self._accounts_in.get(key, b"") for key in keys]), np.int64)

    def charged_to(self, *keys: UseKey) -> Mask:
        """The entries that count in any of these accounts."""
        accounts = self.accounts_in(*keys)
        if len(accounts) == 1:
            same: Mask = self.numbers("account") == accounts[0]
            return same
        chosen = np.zeros(len(self._accounts) + 1, np.bool_)  # The last is for the entries not in use.
        chosen[accounts] = True
        return chosen[self.numbers("account")]

    def amounts(self, resource: str) -> Times:
        return self._amounts[resource] if resource in self._amounts else np.zeros(len(self._assignments))

    def assignments(self, chosen: Mask) -> list[Assignment]:
        return list(filter(None, (self._assignments[entry] for entry in chosen.nonzero()[0].tolist())))

    def refresh(self) -> int:
        """Returns the effort."""
        effort = 0
        if self._nodes_version != self._table.refresh().nodes_version:
            self._nodes_version = self._table.nodes_version
            rows = [self._table.rows.get(each.node, -1) if each else 0 for each in self._assignments]
            effort += len(rows) // 16
            for entry in (self.column("row") != rows).nonzero()[0].tolist():
                if (moved := self._assignments[entry]) and moved.gang:
                    self._changed[moved.gang] = None
        for key in self._changed:
            effort += self._enter(key)
        self._changed = {}
        return effort

    def _stay_of(self, gang: Gang, policy: QueuePolicy, now: float) -> _Stay:
        began, promise = gang.status.grant.admitted_at if gang.status.grant else now, gang.promise
        end = min(began + gang.schedule.duration, promise.until if promise else math.inf)
        account, evicted_by = self._account(gang, policy), began + policy.min_runtime
        restartable = gang.job.timing.restartable
        return _Stay(account, gang.priority, restartable, end, evicted_by + gang.schedule.stop_seconds)

    def _enter(self, key: JobKey) -> int:
        known_stay = self._stays.get(key)
        gang, stay = (known_stay[0], self._stay_of(*known_stay)) if known_stay else (None, None)
        rows, members = self._table.rows, gang.assignments.members() if gang else ()
        firm = [each for each in members if each.preemptibility in _FIRM and each.node in rows]
        facts = stay, [(rows[each.node], each.info.shape) for each in firm]
        known, entries = self._entered.pop(key, (None, []))
        if known != facts:
            self.version, self._numbers = self.version + 1, {}
            self._release(entries)
            entries = [self._add(each, stay) for each in firm] if stay else []
        for entry, assignment in zip(entries, firm, strict=True):
            self._assignments[entry] = assignment
        if entries:
            self._entered[key] = facts, entries
        return 2 + len(firm)

    def _release(self, entries: list[int]) -> None:
        for entry in entries:
            self._assignments[entry] = None
            self._values[:, entry] = 0, -1, 0, 0, math.inf, math.inf
            for amounts in self._amounts.values():
                amounts[entry] = 0
        self._unused += entries

    def _add(self, assignment: Assignment, stay: _Stay) -> int:
        if not self._unused:
            size = len(self._assignments)
            more = 16 + size // 4
            self._assignments += [None] * more
            self._values = np.pad(self._values, ((0, 0), (0, more)))
            self._amounts = {name: np.pad(each, (0, more)) for name, each in self._amounts.items()}
            self._release(list(range(size, size + more)))
        entry = self._unused.pop()
        self._values[:, entry] = self._table.rows[assignment.node], *stay
        for resource, amount in assignment.info.shape.requests:
            if resource not in self._amounts:
                self._amounts[resource] = np.zeros(len(self._assignments))
            self._amounts[resource][entry] = amount
        return entry
