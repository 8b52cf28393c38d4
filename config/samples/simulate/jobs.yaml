apiVersion: batch/v1
kind: Job
metadata:
  name: etl
  labels:
    kueue.x-k8s.io/queue-name: batch
spec:
  parallelism: 4
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 2, memory: 4Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: report
  labels:
    kueue.x-k8s.io/queue-name: batch
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 4, memory: 8Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: batch
  annotations:
    multicluster-dispatcher.dev/tolerations: gpu
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: 8, nvidia.com/gpu: 2}
