# The quota of the worker in the cloud.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: gpus
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: gpus
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: gpus
          resources:
            - {name: cpu, nominalQuota: 256}
            - {name: memory, nominalQuota: 2048Gi}
            - {name: nvidia.com/gpu, nominalQuota: 32}
