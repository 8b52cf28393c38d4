# What the identity in a worker's kubeconfig needs there, for batch/v1 Jobs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: multicluster-dispatcher-worker
rules:
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, delete]}
  # Without these, jobs still run, but placement cannot see which worker has room.
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues, clusterqueues, resourceflavors, cohorts]
    verbs: [list, watch]
  # For placement.dra.
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch]}
