apiVersion: v1
kind: Namespace
metadata:
  name: clinic
  labels:
    pod-security.kubernetes.io/enforce: baseline
  annotations:
    multicluster-dispatcher.dev/propagate: "true"
    multicluster-dispatcher.dev/cluster-selector: region=eu
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
  namespace: clinic
spec:
  clusterQueue: gpus
