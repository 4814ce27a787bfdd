"""What usage is made of. Amounts are in thousandths of the pool's resource."""

from enum import StrEnum
from typing import NamedTuple


class Holder(NamedTuple):
    """One start of a job, in one pool. Or, with no name, all the unmanaged pods of a namespace there.

    A workload that was only observed has KIND/NAME for its name, and neither a kind nor a queue.
    """

    namespace: str
    pool: str
    resource: str
    name: str = ""
    kind: str = ""
    submitted: int = 0  # in Unix milliseconds. It tells jobs of one name apart.
    start: int = 0
    queue: str = ""
    user: str = ""
    saves: bool = False  # A stop costs it little: it is restartable, gets a notice, or runs separate tasks.

    # For a trace.
    least: int = 0
    most: int = 0
    per_worker: int = 0
    priority: int = 0
    time_limit: int = 0  # in seconds; 0 for none


class Stop(StrEnum):
    ENDED = "Ended"  # It has finished, or was deleted.
    PAUSED = "Paused"
    EVICTED = "Evicted"
    FAILED_START = "FailedStart"


class Change(NamedTuple):
    at: float
    holder: Holder
    by: int


class Ending(NamedTuple):
    """Its pods may hold their nodes for a while after this."""

    at: float
    holder: Holder
    stop: Stop


class Guarantee(NamedTuple):
    at: float
    queue: str
    pool: str
    amount: int  # KUEUES where Kueue has the quota
    parent: str


KUEUES = -1
