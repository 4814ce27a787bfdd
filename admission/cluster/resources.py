"""The kinds of object that Tidegate reads or writes, and where the API server keeps them."""

from dataclasses import dataclass
from urllib.parse import quote

from admission.cluster.errors import ApiError


@dataclass(frozen=True)
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def root(self) -> str:
        """The path of the group and version, which also serves their discovery document."""
        return f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        if name == "":  # That path is the whole collection, which a delete would empty.
            raise ApiError(400, "BadRequest", f"the name of a {self.kind} may not be empty")
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and self.namespaced else ""
        collection = f"{self.root}{scope}/{self.plural}"
        return collection if name is None else f"{collection}/{quote(name, safe='')}"


PODS = Resource("v1", "Pod", "pods")
NODES = Resource("v1", "Node", "nodes", namespaced=False)
NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")
EVENTS = Resource("v1", "Event", "events")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
SECRETS = Resource("v1", "Secret", "secrets")
RUNTIME_CLASSES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False)
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
BATCH_JOBS = Resource("batch/v1", "Job", "jobs")
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets")
CRON_JOBS = Resource("batch/v1", "CronJob", "cronjobs")
POD_MONITORS = Resource("monitoring.coreos.com/v1", "PodMonitor", "podmonitors")
WEBHOOK_CONFIGURATIONS = Resource(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
    namespaced=False,
)

MPIJOBS = Resource("kubeflow.org/v2beta1", "MPIJob", "mpijobs")
MPIJOBS_V1 = Resource("kubeflow.org/v1", "MPIJob", "mpijobs")
PYTORCH_JOBS = Resource("kubeflow.org/v1", "PyTorchJob", "pytorchjobs")
JOBSETS = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")
TRAIN_JOBS = Resource("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs")
OPERATORS_JOBS = (MPIJOBS, MPIJOBS_V1, PYTORCH_JOBS, JOBSETS, TRAIN_JOBS)  # A cluster may lack any of these.

QUEUE_POLICIES = Resource("tidegate.io/v1alpha1", "QueuePolicy", "queuepolicies", namespaced=False)
CAPACITY_POOLS = Resource("tidegate.io/v1alpha1", "CapacityPool", "capacitypools", namespaced=False)
USAGE_RECORDS = Resource("tidegate.io/v1alpha1", "UsageRecord", "usagerecords", namespaced=False)

WORKLOADS = Resource("kueue.x-k8s.io/v1beta2", "Workload", "workloads")
LOCAL_QUEUES = Resource("kueue.x-k8s.io/v1beta2", "LocalQueue", "localqueues")
CLUSTER_QUEUES = Resource("kueue.x-k8s.io/v1beta2", "ClusterQueue", "clusterqueues", namespaced=False)
RESOURCE_FLAVORS = Resource("kueue.x-k8s.io/v1beta2", "ResourceFlavor", "resourceflavors", namespaced=False)

POD_TEMPLATES = Resource("v1", "PodTemplate", "podtemplates")
PROVISIONING_REQUESTS = Resource("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests")

RESOURCE_QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
DISRUPTION_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")

VOLUME_CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
STORAGE_CLASSES = Resource("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)
CSI_DRIVERS = Resource("storage.k8s.io/v1", "CSIDriver", "csidrivers", namespaced=False)
CSI_NODES = Resource("storage.k8s.io/v1", "CSINode", "csinodes", namespaced=False)
FOR_VOLUMES = (VOLUME_CLAIMS, VOLUMES, STORAGE_CLASSES, CSI_DRIVERS, CSI_NODES)

DEVICE_CLASSES = Resource("resource.k8s.io/v1", "DeviceClass", "deviceclasses", namespaced=False)
RESOURCE_SLICES = Resource("resource.k8s.io/v1", "ResourceSlice", "resourceslices", namespaced=False)
DEVICE_CLAIMS = Resource("resource.k8s.io/v1", "ResourceClaim", "resourceclaims")
DEVICE_CLAIM_TEMPLATES = Resource("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates")
FOR_DEVICES = (DEVICE_CLASSES, RESOURCE_SLICES, DEVICE_CLAIMS, DEVICE_CLAIM_TEMPLATES)  # from Kubernetes 1.34
