"""Kueue's labels, annotations and scheduling gates, beyond those that any job has."""

from dispatcher.kueue.api import GROUP

MANAGED = f"{GROUP}/managed"
"""Both the label and the finalizer of a queued Pod."""

POD_SET = f"{GROUP}/podset"
LOCAL_QUEUE = f"{GROUP}/local-queue-name"
CLUSTER_QUEUE = f"{GROUP}/cluster-queue-name"
WORKER_POD = f"{GROUP}/multikueue-worker-workload-pod"
WORKLOAD = f"{GROUP}/workload"

MIN_PARALLELISM = f"{GROUP}/job-min-parallelism"
COMPLETIONS_FOLLOW = f"{GROUP}/job-completions-equal-parallelism"

ROLE = f"{GROUP}/role-hash"
GROUP_NAME = f"{GROUP}/pod-group-name"
GROUP_SIZE = f"{GROUP}/pod-group-total-count"
GROUP_SERVES = f"{GROUP}/pod-group-serving"
FAST_ADMISSION = f"{GROUP}/pod-group-fast-admission"
RETRIABLE = f"{GROUP}/retriable-in-group"
IS_GROUP_WORKLOAD = f"{GROUP}/is-group-workload"

OWNER_GVK = f"{GROUP}/job-owner-gvk"
COMPONENT_INDEX = f"{GROUP}/component-workload-index"
ORIGIN_UID = f"{GROUP}/multikueue-origin-uid"

ELASTIC = f"{GROUP}/elastic-job"
"""Both the annotation of an elastic job and the scheduling gate of its Pods."""

FIRST_SLICE = f"{GROUP}/workload-slice-name"
REPLACEMENT_FOR = f"{GROUP}/workload-slice-replacement-for"

RAY_SIZES = f"{GROUP}/raycluster-podset-replica-sizes"
RAY_REVISION = f"{GROUP}/raycluster-generation"
"""With `RAY_SIZES`, what a dispatcher reports of a Ray cluster that autoscales on its worker."""

ADMISSION_GATE = f"{GROUP}/admission"
TOPOLOGY_GATE = f"{GROUP}/topology"
