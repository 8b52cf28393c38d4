apiVersion: multicluster-dispatcher.dev/v1alpha1
kind: SimulatedFleet
clusters:
  - name: east
    quota: {nvidia.com/gpu: 16, memory: 1Ti}
  - name: west
    quota: {nvidia.com/gpu: 8, memory: 512Gi}
  - name: lab
    quota: {nvidia.com/gpu: 4, memory: 256Gi}
