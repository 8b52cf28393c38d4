# What the dispatcher needs on the manager. Bind both to its service account.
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
  # For each enabled kind of job.
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch]}
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [get, list, watch]
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: [get, list, watch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch]}
  - {apiGroups: [workload.codeflare.dev], resources: [appwrappers], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, list, watch]}
  - {apiGroups: [batch], resources: [jobs/status], verbs: [patch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets/status], verbs: [patch]}
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs/status, mpijobs/status, paddlejobs/status, pytorchjobs/status, tfjobs/status, xgboostjobs/status]
    verbs: [patch]
  - apiGroups: [ray.io]
    resources: [rayclusters/status, rayjobs/status, rayservices/status]
    verbs: [patch]
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs/status], verbs: [patch]}
  - {apiGroups: [workload.codeflare.dev], resources: [appwrappers/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # For dependencies. Add secrets only if dependencies.secrets allows them.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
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
