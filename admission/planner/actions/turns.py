"""Gives each queue its turn in one pass: by its iterator, or for a parked queue by what that last came to."""

import math

from admission.planner.actions.allocator import Allocator
from admission.planner.actions.queue_iterator import QueueIterator
from admission.planner.actions.queue_order import QueueOrder
from admission.planner.faults import working_on
from admission.planner.state.gang import Rank
from admission.planner.state.parking import FEW_QUEUES, Order, Parked, Turn

EFFORT_PER_PASS = 1400  # for all turns, once queues are parked
LEAST_PROGRESS = 500  # for turns in which nothing starts, before a pass may end early
EFFORT_PER_QUEUE = 4  # that is parked, for keeping its place


class Turns:
    def __init__(self, allocator: Allocator) -> None:
        self._allocator, self._cycle, self._cluster = allocator, allocator.cycle, allocator.cluster
        self._parking, self._parks = self._cluster.parking, len(self._cluster.pending.queues) > FEW_QUEUES
        self._iterators: dict[str, QueueIterator] = {}
        self._stops: dict[str, Rank] = {}  # A gang is not overtaken in the moment that its dry run takes.
        for gang in self._cluster.awaiting_dry_run.values():
            self._stops[gang.job.queue] = min(gang.rank, self._stops.get(gang.job.queue, gang.rank))
        self._latest_gain: dict[bool, tuple[int, int]] = {}  # by whether for borrowers; and as of which step
        self._bounds: dict[str, Order] = {}  # of the queues that have not had a step yet
        self._live: set[str] = set()  # the queues that are owed a step in any case
        self._asleep: dict[str, Parked] = {}  # the others, until their turn
        self._steps = self._effort = 0

    def take_all(self) -> bool:
        """Always the queue whose next gang comes first. Returns whether every turn was finished."""
        self._cluster.cache.spend(EFFORT_PER_QUEUE * len(self._parking.queues))
        cycle, until = self._cycle, self._cluster.cache.effort + EFFORT_PER_PASS
        self._begin()
        order, finished = None, True
        while self._live or self._may_have_room():
            # The next pass goes on behind the queues that this one has parked.
            long = self._cluster.cache.effort > until
            if cycle.has_done_enough or (long and self._effort > LEAST_PROGRESS * self._parking.urgency):
                cycle.wake(cycle.now)
                finished = False
                break
            order = order or QueueOrder(cycle, self._bounds)
            if queue := order.next_awake(self._sleeps_on):
                order.move(queue, self._step(queue))
        if finished:  # With no queue left to look at, the order of the rest matters little.
            for queue, parked in sorted(self._asleep.items(), key=lambda each: each[1].turn.order):
                if queue in self._parking.queues:
                    self._replay(parked)
                else:  # It has just lost a job to another's.
                    cycle.wake(cycle.now)
        if self._parks:
            self._parking.end_pass(finished)
        return finished

    def _begin(self) -> None:
        cluster, now, wake_at = self._cluster, self._cycle.now, math.inf
        changed_at, all_parked = cluster.preemption_backoff.changed_at, self._parking.queues
        if self._parks:
            self._parking.begin_pass()
        for queue in cluster.pending.queues:
            if cluster.set_aside and f"queue {queue}" in cluster.set_aside:
                continue
            if self._parks and (parked := all_parked.get(queue)):
                self._bounds[queue], due_at = parked.turn.order, parked.turn.void_at
                if changed_at >= parked.at and parked.retry_at < due_at:
                    due_at = parked.retry_at
                if due_at > now:
                    self._asleep[queue], wake_at = parked, due_at if due_at < wake_at else wake_at
                    continue
            else:
                with working_on(f"queue {queue}"):
                    self._bounds[queue] = self._iterator(queue).best_order()
            self._live.add(queue)
        self._cycle.wake(wake_at)

    def _may_have_room(self) -> bool:
        return any(map(self._has_new_room, self._asleep.values()))

    def _sleeps_on(self, queue: str) -> bool:
        """If so, its last turn stands for this one."""
        parked = self._asleep.get(queue)
        if parked is None or queue not in self._parking.queues or self._has_new_room(parked):
            return False
        self._replay(self._asleep.pop(queue))
        return True

    def _step(self, queue: str) -> Order | None:
        """Returns the order of the queue's next gang, or None when its turn is over."""
        self._steps += 1
        self._asleep.pop(queue, None)
        with working_on(f"queue {queue}"):
            iterator = self._iterator(queue)
            order = iterator.step()
        (self._live.add if order else self._live.discard)(queue)
        if not self._parks:
            return order
        turn = None if order else iterator.turn()
        if order and order > self._bounds.pop(queue, order):
            # Only its place is kept, in case the pass ends early.
            turn = Turn(order, [], [], self._cycle.now)
        if turn:
            self._parking.park(queue, turn, self._cycle.now)
            self._effort += iterator.effort
        elif order is None:
            self._parking.unpark(queue)
        return order

    def _iterator(self, queue: str) -> QueueIterator:
        if queue not in self._iterators:
            self._iterators[queue] = QueueIterator(self._allocator, queue, self._stops.get(queue))
            self._parking.unpark(queue)
        return self._iterators[queue]

    def _has_new_room(self, parked: Parked) -> bool:
        borrower = parked.turn.borrows
        latest, as_of = self._latest_gain.get(borrower, (parked.number + 1, -1))
        if latest > parked.number and as_of != self._steps:  # It only falls, so an old figure can say no.
            latest = self._parking.latest_gain(self._allocator.reservations.against(borrower=borrower))
            self._latest_gain[borrower] = latest, self._steps
        return latest > parked.number

    def _replay(self, parked: Parked) -> None:
        for reservation in parked.turn.reservations:
            self._allocator.reservations.add(reservation)
        for gang, scope in parked.turn.blockers:
            self._cluster.pending.note_blocker(gang, scope)
