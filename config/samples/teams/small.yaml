apiVersion: batch/v1
kind: Job
metadata:
  name: small
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  parallelism: 1
  completions: 1
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "600"]
          resources:
            requests: {cpu: 1, memory: 1Gi}
            limits: {nvidia.com/gpu: 8}
