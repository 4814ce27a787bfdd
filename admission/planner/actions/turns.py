"""Gives each queue its turn in one pass: by its iterator, or for a parked queue by what that last came to."""

from admission.planner.actions.allocator import Allocator
from admission.planner.actions.queue_iterator import QueueIterator
from admission.planner.actions.queue_order import BORROWING
from admission.planner.faults import working_on
from admission.planner.state.gang import Rank
from admission.planner.state.parking import FEW_QUEUES, Order, Parked, Turn

# Once queues are parked: for turns in which nothing starts, and for all turns, finished or not.
EFFORT_PER_PASS, ALL_EFFORT_PER_PASS = 3000, 4000
LEAST_PROGRESS = 800  # of the first kind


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
        self._steps = self._effort = 0
        self._until = self._cluster.cache.effort + ALL_EFFORT_PER_PASS

    def begin(self) -> list[tuple[Order, str]]:
        """Each queue, after a lower bound for its gangs' order."""
        cluster, orders = self._cluster, []
        if self._parks:
            self._parking.begin_pass()
        for queue in cluster.pending.queues:
            if cluster.set_aside and f"queue {queue}" in cluster.set_aside:
                continue
            if self._parks and (parked := self._parking.queues.get(queue)):
                orders.append((parked.turn.order, queue))
            else:
                with working_on(f"queue {queue}"):
                    orders.append((self._iterator(queue).best_order(), queue))
        self._bounds = {queue: order for order, queue in orders}
        return orders

    def end(self) -> None:
        if self._parks:
            self._parking.end_pass()

    @property
    def have_taken_long(self) -> bool:
        """The next pass goes on behind the queues that this one has parked."""
        if self._effort <= LEAST_PROGRESS:
            return False
        if long := self._effort > EFFORT_PER_PASS or self._cluster.cache.effort > self._until:
            self._cycle.wake(self._cycle.now)
        return long

    def step(self, queue: str) -> Order | None:
        """Returns the order of the queue's next gang, or None when its turn is over."""
        parked = self._parking.queues.get(queue) if queue not in self._iterators else None
        if parked and not self._is_due(queue, parked):
            self._replay(parked)
            return None
        self._steps += 1
        with working_on(f"queue {queue}"):
            iterator = self._iterator(queue)
            order = iterator.step()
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

    def _is_due(self, queue: str, parked: Parked) -> bool:
        changed = self._cluster.preemption_backoff.changed_at >= parked.at
        if self._cycle.is_due(min(parked.turn.void_at, parked.retry_at) if changed else parked.turn.void_at):
            return True
        order, usage = parked.turn.order, self._cluster.quotas.peek
        borrower = order.standing == BORROWING
        if borrower and self._cluster.queues[queue].ancestors:
            borrower = all(usage(queue, pool).most_owed <= 0 for pool, _ in order.charges)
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
