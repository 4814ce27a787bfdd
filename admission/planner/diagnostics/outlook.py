"""When each GPU of a pool, and of a queue's quota, will be free. A forecast books gangs into this."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from admission.model.recent_use import UseKey
from admission.planner.cluster_state import ClusterState
from admission.planner.placement.windows import ends_within, windows_in
from admission.planner.quota.accounts import Account
from admission.planner.state.feasibility import Feasible
from admission.planner.state.node_table import Mask, Numbers
from admission.planner.state.nodes import Preemptibility, Scenario
from admission.planner.state.timeline import Times

MOST_UNITS = 64  # to a node. Finer amounts, as of CPU, are rounded up.


class Booking(NamedTuple):
    """A gang, as so many equal pods."""

    queue: str
    user: str  # where that makes a difference
    pods: int
    amount: int  # of the pool's resource, for each
    nodes: Feasible  # when the pool is empty
    topology: str | None


class Outlook:
    """A copy: it stays valid while the cluster moves on, as long as the nodes stay the same."""

    def __init__(self, cluster: ClusterState, pool: str, amounts: Iterable[int], now: float) -> None:
        """`amounts` are those of the pods that will be booked."""
        table, timeline, resource = cluster.table, cluster.timeline, cluster.pools.resource(pool)
        self._cluster, self._pool, self._now = cluster, pool, now
        rows, held = timeline.numbers("row"), timeline.amounts(resource)
        inside = table.in_pool(pool)[rows] & (held > 0)
        self._windows = windows_in(cluster, pool)
        rows, held, ends = (
            rows[inside],
            held[inside],
            np.maximum(now, ends_within(cluster, self._windows)[inside]),
        )
        largest = max(cluster.pools[pool].sizes, default=1)
        common = math.gcd(largest, *amounts, *map(int, np.unique(held)))
        self._unit = max(common, -(-largest // MOST_UNITS))

        # By row, the times at which its units are free, the earliest first.
        width, counts = -(-largest // self._unit), np.ceil(held / self._unit).astype(np.int64)
        free = np.clip(table.slack(Scenario.AT_MINIMUM) // self._unit, 0, width) * table.in_pool(pool)
        self._free_at = np.where(np.arange(width) < free[:, None], self._vacated_at()[:, None], math.inf)
        order = np.argsort(np.repeat(rows, counts), kind="stable")
        unit_rows, unit_ends = np.repeat(rows, counts)[order], np.repeat(ends, counts)[order]
        columns = free[unit_rows] + np.arange(len(unit_rows)) - unit_rows.searchsorted(unit_rows)
        self._free_at[unit_rows[columns < width], columns[columns < width]] = unit_ends[columns < width]
        self._free_at[table.mask(table.sets.troubled)] = math.inf
        self._free_at.sort(axis=1)

        self._held = timeline.column("account")[inside], counts, ends
        self._quotas: dict[UseKey, Times] = {}
        self._by_lane: dict[tuple[str, str], list[Times]] = {}
        elastic = (gang for gang in cluster.elastic.values() if gang.pool == pool)
        self.drain = max((gang.schedule.stop_seconds for gang in elastic), default=0.0)

    def _vacated_at(self) -> Times:
        """By row: when the pods that are leaving will have gone."""
        table = self._cluster.table
        moments = np.full(len(table.names), self._now)
        leaving = table.in_pool(self._pool) & (table.slack(Scenario.NOW) < table.slack(Scenario.VACATED))
        for row in leaving.nonzero()[0].tolist():
            for each in self._cluster.cache.nodes[table.names[row]].assignments:
                if each.preemptibility is Preemptibility.LEAVING and each.pod:
                    moments[row] = max(moments[row], each.pod.deadline or self._now + each.pod.grace)
        return moments

    def _quotas_of(self, booking: Booking) -> list[Times]:
        """For each limit that can bind it: when each unit below that is free."""
        if (known := self._by_lane.get(lane := (booking.queue, booking.user))) is None:
            limits = self._cluster.quotas.peek(booking.queue, self._pool).limits(booking.user)
            binding = [e for e in limits if e.left(Scenario.AT_MINIMUM) < self._free_at.size * self._unit]
            for account in binding:
                if account.key not in self._quotas:
                    self._quotas[account.key] = self._quota(account)
            known = self._by_lane[lane] = [self._quotas[each.key] for each in binding]
        return known

    def _quota(self, account: Account) -> Times:
        accounts, counts, ends = self._held
        own = np.isin(accounts, self._cluster.timeline.accounts_in(account.key))
        units = int(account.left(Scenario.AT_MINIMUM) // self._unit)
        freed = np.sort(np.repeat(ends[own], counts[own]))[max(0, -units) :]
        return np.concatenate((np.full(max(0, units), self._now), freed))

    def _slots(self, booking: Booking, duration: float, moment: float) -> Times:
        """For each of its nodes, when there is room for a first pod, a second and so on, from a moment on."""
        units, nodes = -(-booking.amount // self._unit), booking.nodes
        slots = self._free_at.take(nodes.rows, axis=0)[:, units - 1 :: units]
        if nodes.fits.min(initial=MOST_UNITS) < slots.shape[1]:
            slots[np.arange(slots.shape[1]) >= nodes.fits[:, None]] = math.inf
        for start, end, closing in self._windows:
            begins = np.maximum(slots, moment)
            slots[closing[nodes.rows, None] & (begins + duration > start) & (begins < end)] = end
        return slots

    def _domains(self, booking: Booking) -> Numbers:
        if booking.topology is None:
            return np.zeros(len(booking.nodes), np.int64)
        return self._cluster.table.domains((booking.topology,)).of_row[booking.nodes.rows]

    def _soonest(self, booking: Booking, slots: Times) -> tuple[float, Mask | None]:
        """When enough slots are free, and under a required topology, among which of its nodes."""
        if slots.size < booking.pods:
            return math.inf, None
        if booking.topology is None:
            return float(np.partition(slots, booking.pods - 1, axis=None)[booking.pods - 1]), None
        domains = self._domains(booking)
        of_slot, last = np.repeat(domains, slots.shape[1]), booking.pods - 1
        order = np.lexsort((slots.ravel(), of_slot))
        of_slot, times = of_slot[order], slots.ravel()[order]
        whole = np.arange(len(times)) - of_slot.searchsorted(of_slot) == last
        if not whole.any():
            return math.inf, None
        best = times[whole].argmin()
        return float(times[whole][best]), domains == of_slot[whole][best]

    def earliest(self, booking: Booking, duration: float, moment: float) -> float:
        """Not before `moment`."""
        units = booking.pods * -(-booking.amount // self._unit)
        for quota in self._quotas_of(booking):
            moment = max(moment, quota[units - 1] if units <= len(quota) else math.inf)
        while moment < math.inf:
            start, _ = self._soonest(booking, self._slots(booking, duration, moment))
            if start <= moment or not self._windows:
                return float(max(start, moment))
            moment = start
        return moment

    def waits_for_its_user(self, booking: Booking, start: float) -> bool:
        """Such a gang holds up no other user."""
        units = booking.pods * -(-booking.amount // self._unit)
        limits = self._cluster.quotas.peek(booking.queue, self._pool).user_limits(booking.user)
        own = (self._quotas[each.key] for each in limits if each.key in self._quotas)
        return any(units > len(quota) or quota[units - 1] >= start for quota in own)

    def waits_for_window(self, start: float) -> bool:
        """Such a gang holds up nobody, since no job's end would help it."""
        return any(start == end for _, end, _ in self._windows)

    def book(self, booking: Booking, start: float, duration: float) -> None:
        """Takes what is freed last before the start, on the fullest nodes, which leaves most to others."""
        slots, units = self._slots(booking, duration, start), -(-booking.amount // self._unit)
        domain = self._soonest(booking, slots)[1] if booking.topology else None
        usable = (slots <= start) if domain is None else (slots <= start) & domain[:, None]
        nodes, columns = np.divmod(usable.ravel().nonzero()[0], usable.shape[1])
        chosen = nodes[np.lexsort((nodes, np.bincount(nodes)[nodes], -slots[nodes, columns]))[: booking.pods]]
        for node, pods in Counter(chosen.tolist()).items():
            _take(self._free_at[booking.nodes.rows[node]], pods * units, start, duration)
        for quota in self._quotas_of(booking):
            _take(quota, booking.pods * units, start, duration)


def _take(free_at: Times, units: int, start: float, duration: float) -> None:
    last = int(free_at.searchsorted(start, "right"))
    free_at[max(0, last - units) : last] = start + duration
    free_at.sort()
