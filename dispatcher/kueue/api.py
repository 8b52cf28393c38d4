"""The names in Kueue's API."""

from dispatcher.kube.resources import Resource

GROUP = "kueue.x-k8s.io"
VERSION = "v1beta2"

WORKLOADS = Resource(GROUP, VERSION, "Workload", "workloads")
ADMISSION_CHECKS = Resource(GROUP, VERSION, "AdmissionCheck", "admissionchecks")
MULTIKUEUE_CONFIGS = Resource(GROUP, VERSION, "MultiKueueConfig", "multikueueconfigs")
MULTIKUEUE_CLUSTERS = Resource(GROUP, VERSION, "MultiKueueCluster", "multikueueclusters")
LOCAL_QUEUES = Resource(GROUP, VERSION, "LocalQueue", "localqueues")
CLUSTER_QUEUES = Resource(GROUP, VERSION, "ClusterQueue", "clusterqueues")
RESOURCE_FLAVORS = Resource(GROUP, VERSION, "ResourceFlavor", "resourceflavors")
COHORTS = Resource(GROUP, VERSION, "Cohort", "cohorts")
WORKLOAD_PRIORITY_CLASSES = Resource(
    GROUP, VERSION, "WorkloadPriorityClass", "workloadpriorityclasses"
)

MULTIKUEUE = f"{GROUP}/multikueue"
"""Stock MultiKueue's controller name, and the `managedBy` that every job CRD accepts."""

QUEUE_NAME = f"{GROUP}/queue-name"
PRIORITY_CLASS = f"{GROUP}/priority-class"
MAX_EXECUTION_TIME = f"{GROUP}/max-exec-time-seconds"
ADMISSION_GATED_BY = f"{GROUP}/admission-gated-by"
POD_SET = f"{GROUP}/podset"
MIRRORS_POD = f"{GROUP}/multikueue-worker-workload-pod"
JOB_UID = f"{GROUP}/job-uid"
ORIGIN = f"{GROUP}/multikueue-origin"
PREBUILT_WORKLOAD = f"{GROUP}/prebuilt-workload-name"
JOB_OWNER_NAME = f"{GROUP}/job-owner-name"
JOB_OWNER_KIND = f"{GROUP}/job-owner-gvk"
IS_GROUP_WORKLOAD = f"{GROUP}/is-group-workload"
REPLICA_INDEX = f"{GROUP}/component-workload-index"
POD_GROUP_NAME = f"{GROUP}/pod-group-name"
WORKLOAD = f"{GROUP}/workload"
FIRST_SLICE = f"{GROUP}/workload-slice-name"
ELASTIC_JOB = f"{GROUP}/elastic-job"  # also a scheduling gate
REPLACEMENT_FOR = f"{GROUP}/workload-slice-replacement-for"
DEACTIVATED_BY_CHECK = "DeactivatedDueToAdmissionCheck"
PODS_READY = "PodsReady"
OUT_OF_SYNC = "OutOfSync"
SLICE_REPLACED = "WorkloadSliceReplaced"

DEFAULT_QUEUE = "default"
"""If a namespace has a LocalQueue of this name, Kueue queues all its jobs and Pods there."""
MAX_POD_SETS = 18

ADMISSION_GATE = f"{GROUP}/admission"
MANAGED_PODS = f"{GROUP}/managed=true"
"""A label selector."""
PODS_OF_MIRRORS = f"{MIRRORS_POD}=true"
"""A label selector for the Pods that a worker's Kueue has started for any manager."""

IN_USE_FINALIZER = f"{GROUP}/resource-in-use"
POD_FINALIZER = f"{GROUP}/managed"
FINALIZERS = (IN_USE_FINALIZER, POD_FINALIZER)
