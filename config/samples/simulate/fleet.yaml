apiVersion: multicluster-dispatcher.dev/v1alpha1
kind: SimulatedFleet
clusters:
  - name: on-prem
    labels: {price: "1"}
    quota: {cpu: 16, memory: 64Gi}
    used: {cpu: 6, memory: 8Gi}
  - name: cloud
    labels: {price: "3"}
    quota: {cpu: 64, memory: 256Gi}
  - name: gpu
    labels: {price: "8"}
    taints: ["gpu:NoSchedule"]
    quota: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4}
