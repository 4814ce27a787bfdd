"""Every label, annotation and fixed name that Tidegate reads or writes."""

from typing import Any, NamedTuple

Json = dict[str, Any]
Key = tuple[str, str]  # namespace and name

FIRST_KIND = "MPIJob"  # What a stored reference to a job means when it names no kind.


class JobKey(NamedTuple):
    """Jobs of different kinds may have the same name. Ties between jobs are broken in this order."""

    namespace: str
    name: str
    kind: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


NAMESPACE = "tidegate-system"
SYSTEM_NAMESPACES = ("kube-system", "kube-public", "kube-node-lease", NAMESPACE)
CONTROLLER_ACCOUNT = f"system:serviceaccount:{NAMESPACE}:tidegate-controller"

# Written by users.
QUEUE = "tidegate.io/queue"
DEFAULT_QUEUE = "tidegate.io/default-queue"
MIN_NP = "tidegate.io/min-np"
MAX_NP = "tidegate.io/max-np"
DRAIN_TIMEOUT = "tidegate.io/drain-timeout"
NOTICE_SIGNAL = "tidegate.io/notice-signal"
TIME_LIMIT = "tidegate.io/time-limit"
RESTARTABLE = "tidegate.io/restartable"
PAUSED = "tidegate.io/paused"
HOLD = "tidegate.io/hold"  # only by an administrator
REQUIRED_TOPOLOGY = "tidegate.io/required-topology"
ALL_KINDS = "tidegate.io/all-kinds"
POD_GROUP = "tidegate.io/pod-group"
POD_GROUP_SIZE = "tidegate.io/pod-group-size"

# Written by Tidegate on a job. It is managed exactly when it has the state label.
STATE = "tidegate.io/state"
STATUS = "tidegate.io/status"
USER = "tidegate.io/user"
DELEGATE = "tidegate.io/delegate"  # the account that named that user
DEFAULTED = "tidegate.io/defaults-to"
RELEASED = "tidegate.io/released"
GROUP_RECORD = "tidegate.io/group-record"

# Written by Tidegate on pod templates and pods.
MANAGED = "tidegate.io/managed"  # The first release takes any such pod for a v2beta1 MPIJob's,
MEMBER_OF = "tidegate.io/member-of"  # so the other kinds' pods have this, with the kind's name.
JOB_UID = "tidegate.io/job-uid"
POD_SET = "tidegate.io/pod-set"
GATE = "tidegate.io/gang"
NODE = "tidegate.io/node"
ACCOUNT = "tidegate.io/account"
HOSTS = "tidegate.io/hosts"
OWN_GRACE = "tidegate.io/own-grace-seconds"
POD_FILE = "tidegate.io/file."  # and the name of a file that is mounted in the pod

# Written by Tidegate on an Event that changes a job's size: how much of its pool's resource it then has.
GPUS = "tidegate.io/gpus"

# Written by Tidegate for autoscalers.
NODE_REQUEST = "tidegate.io/node-request"  # a label on what asks for nodes
KEPT = "tidegate.io/kept"  # on a node: which of the next two Tidegate has put there
KEEP_NODE = {
    "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true",
    "karpenter.sh/do-not-disrupt": "true",
}
KEEP_POD = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}

# Written by Tidegate on Kueue's Workloads.
WORKLOAD_JOB = "tidegate.io/job"
WORKLOAD_FOR = "tidegate.io/workload-for"
WORKLOAD_ROLE = "tidegate.io/workload"
WORKLOAD_DIGEST = "tidegate.io/spec-digest"

# Written by Tidegate's neighbours.
JOB_NAME = "training.kubeflow.org/job-name"
JOB_ROLE = "training.kubeflow.org/job-role"
OPERATOR_NAME = "training.kubeflow.org/operator-name"
KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
JOB_TRACKING = "batch.kubernetes.io/job-tracking"
HOSTNAME = "kubernetes.io/hostname"

GPU = "nvidia.com/gpu"
