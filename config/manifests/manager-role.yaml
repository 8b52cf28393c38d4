# What the dispatcher needs on the manager, for batch/v1 Jobs. Bind both to its service account.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: multicluster-dispatcher
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads, admissionchecks, multikueueconfigs, multikueueclusters]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status, admissionchecks/status, multikueueclusters/status]
    verbs: [patch]
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
  - {apiGroups: [batch], resources: [jobs/status], verbs: [patch]}
  # For the webhook, and for the warning when it is not registered.
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues, clusterqueues], verbs: [get, list, watch]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list]}
  # For namespace selectors.
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  # For placement.dra.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: multicluster-dispatcher
  namespace: kueue-system
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update]}
  # For clusterProfile.accessProviders.
  - {apiGroups: [multicluster.x-k8s.io], resources: [clusterprofiles], verbs: [get, list, watch]}
