"""The annotations and conditions that we add to Kueue's API. They must never change."""

import hashlib

PREFIX = "multicluster-dispatcher.dev"
REPORTING_CONTROLLER = "multicluster-dispatcher"  # of our events

# On a job.
CLUSTERS = f"{PREFIX}/clusters"
CLUSTER_SELECTOR = f"{PREFIX}/cluster-selector"  # also on a MultiKueueConfig
PREFERRED_CLUSTERS = f"{PREFIX}/preferred-clusters"
PREFERRED_CLUSTER_SELECTOR = f"{PREFIX}/preferred-cluster-selector"
TOLERATIONS = f"{PREFIX}/tolerations"
GROUP = f"{PREFIX}/group"
ON_WORKER_LOST = f"{PREFIX}/on-worker-lost"
PROPAGATE = f"{PREFIX}/propagate"
DESCHEDULE = f"{PREFIX}/deschedule"
USE_EXISTING = f"{PREFIX}/use-existing"
ASSUME_PRESENT = f"{PREFIX}/assume-present"
SIZE = f"{PREFIX}/size"
REMOTE_GATE = f"{PREFIX}/remote"  # a scheduling gate

# On a MultiKueueCluster.
TAINTS = f"{PREFIX}/taints"
NAMESPACE_SELECTOR = f"{PREFIX}/namespace-selector"
CONTROLLER_NAME = f"{PREFIX}/controller-name"
IMAGES = f"{PREFIX}/images"
PRICES = f"{PREFIX}/prices"
WORKER_UID = f"{PREFIX}/worker-uid"
WORKER_IDENTITY = f"{PREFIX}/worker-identity"
DEAD = f"{PREFIX}/dead"
CORDON_REASON = f"{PREFIX}/cordon-reason"
DRAIN_DEADLINE = f"{PREFIX}/drain-deadline"
DRAIN_FORCE = f"{PREFIX}/drain-force"
IN_USE = f"{PREFIX}/in-use"  # a finalizer
ACTIVE = f"{PREFIX}/Active"  # a condition, `of_controller`
OUTAGE = f"{PREFIX}/Outage"  # a condition
CORDONED = f"{PREFIX}/cordoned"  # the key of a taint

# On the Secret with a worker's kubeconfig.
WORKER_CONTEXT = f"{PREFIX}/worker-context"

# On an AdmissionCheck.
PROFILE = f"{PREFIX}/profile"
HEARTBEAT = f"{PREFIX}/Heartbeat"  # a condition

# On the Lease.
ACCOUNTED = f"{PREFIX}/accounted"

# On a Workload that we made, and on its mirrors.
POD_SETS_DIGEST = f"{PREFIX}/pod-sets-digest"

# On a Workload, as conditions.
CLAIMED = f"{PREFIX}/Claimed"
PLACEMENT = f"{PREFIX}/Placement"
WAITING = f"{PREFIX}/Waiting"
PREEMPTION_TURN = f"{PREFIX}/PreemptionTurn"
DESCHEDULED = f"{PREFIX}/Descheduled"
PODS = f"{PREFIX}/Pods"

# On mirrors and copies: what they were made for.
JOB_UID = f"{PREFIX}/job-uid"
WORKLOAD_UID = f"{PREFIX}/workload-uid"
ATTEMPT = f"{PREFIX}/attempt"
CLUSTER = f"{PREFIX}/cluster"
MANAGER_UID = f"{PREFIX}/manager-uid"
FIELD_DIGESTS = f"{PREFIX}/field-digests"
NODE_LABELS_DIGEST = f"{PREFIX}/node-labels-digest"
NOT_STARTED = f"{PREFIX}/not-started"

# On a sent ConfigMap or Secret. Not the origin label: operators pass that on to their own objects.
SENT_BY = f"{PREFIX}/sent-by"
SOURCE_VERSION = f"{PREFIX}/source-version"
SENT_LABELS = f"{PREFIX}/sent-labels"  # on a Namespace: the manager's, as last sent

# For remotePods, on the manager.
VIRTUAL_NODE = f"{PREFIX}/virtual-node"  # a Node's label, whose value is the origin, and its taint
STAND_IN = f"{PREFIX}/stand-in"  # a Pod's label, whose value is the origin
STANDS_IN = f"{PREFIX}/StandsIn"  # a Pod's condition


def of_controller(name: str, controller_name: str) -> str:
    """The name for one of several dispatchers that share a manager."""
    return f"{name}-{hashlib.sha256(controller_name.encode()).hexdigest()[:8]}"
