# The quota of the whole fleet. `dispatcher join` makes the AdmissionCheck.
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
  admissionChecksStrategy:
    admissionChecks: [{name: multicluster-dispatcher}]
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: gpus
          resources:
            - {name: cpu, nominalQuota: 384}
            - {name: memory, nominalQuota: 3072Gi}
            - {name: nvidia.com/gpu, nominalQuota: 48}
