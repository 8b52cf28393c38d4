# What the identity in a worker's kubeconfig needs there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: multicluster-dispatcher-worker
rules:
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list, watch, create, patch, delete]}
  # For each enabled kind of job.
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs, rayservices]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [workload.codeflare.dev]
    resources: [appwrappers]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, create, patch, delete]}
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get, list, watch, create, patch, delete]
  # For dependencies. Add secrets only if dependencies.secrets allows them.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, delete]}
  # Without these, jobs still run, but placement cannot see which worker has room.
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues, clusterqueues, resourceflavors, cohorts]
    verbs: [list, watch]
  # For placement.dra.
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch]}
