"""The sets of words that appear in a job's status, in Events and in metrics."""

from enum import StrEnum
from typing import Self


class _OpenEnum(StrEnum):
    """A later release may store a word that this one does not know. It reads as itself."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str):
            return None
        word = str.__new__(cls, value)
        word._name_ = word._value_ = value
        return word


class State(StrEnum):
    QUEUED = "Queued"
    ADMITTED = "Admitted"
    PAUSED = "Paused"
    FINISHED = "Finished"


class Reason(_OpenEnum):
    """Why a job is where it is."""

    # Queued
    PENDING = "Pending"
    INVALID = "Invalid"
    INCOMPLETE = "Incomplete"  # never for a v2beta1 MPIJob, which the first release must be able to read
    QUEUE_NOT_FOUND = "QueueNotFound"
    NAMESPACE_NOT_ALLOWED = "NamespaceNotAllowed"
    QUEUE_HELD = "QueueHeld"
    QUEUE_HAS_CHILDREN = "QueueHasChildren"
    USER_LIMIT = "UserLimit"
    NEVER_FITS = "NeverFits"
    INSUFFICIENT_QUOTA = "InsufficientQuota"
    INSUFFICIENT_NODES = "InsufficientNodes"
    FRAGMENTED = "Fragmented"
    BEHIND_STARVED_JOB = "BehindStarvedJob"
    MAKING_ROOM = "MakingRoom"
    SCALING_UP = "ScalingUp"
    SCALE_UP_FAILED = "ScaleUpFailed"
    STOPPING = "Stopping"
    BACKOFF = "Backoff"
    WAITING_FOR_KUEUE = "WaitingForKueue"
    # Admitted
    STARTING = "Starting"
    RUNNING = "Running"
    RECOVERING = "Recovering"
    NOT_RESIZABLE = "NotResizable"
    # Otherwise
    PAUSED = "Paused"
    TIME_LIMIT = "TimeLimit"
    FINISHED = "Finished"
    PODS_REMAIN = "PodsRemain"


class Cause(_OpenEnum):
    """Why a job was resized or requeued."""

    SPARE_CAPACITY = "SpareCapacity"
    WAITING_GANG = "WaitingGang"
    REBALANCE = "Rebalance"
    QUOTA_LOWERED = "QuotaLowered"
    RANGE_EDITED = "RangeEdited"
    NODE_CORDONED = "NodeCordoned"
    WORKER_LOST = "WorkerLost"
    NEIGHBOUR = "Neighbour"  # for a pod that belongs to no managed job
    PREEMPTED = "Preempted"  # in its own queue: by a higher priority, or a job that has had less
    RECLAIMED = "Reclaimed"  # by another queue, for its guarantee
    KUEUE = "Kueue"
    START_TIMEOUT = "StartTimeout"
    RECOVERY_TIMEOUT = "RecoveryTimeout"
    POD_EVICTED = "PodEvicted"
    PLACEMENT_LOST = "PlacementLost"
    QUEUE_DRAINED = "QueueDrained"
    MAINTENANCE = "Maintenance"
    # Only for a resize, which is not stored.
    NODE_TERMINATING = "NodeTerminating"
    SCALE_DOWN = "ScaleDown"


class Outcome(_OpenEnum):
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
