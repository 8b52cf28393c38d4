apiVersion: v1
kind: Namespace
metadata:
  name: vision
  labels:
    pod-security.kubernetes.io/enforce: baseline
  annotations:
    multicluster-dispatcher.dev/propagate: "true"
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
  namespace: vision
spec:
  clusterQueue: gpus
