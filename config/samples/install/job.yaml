apiVersion: batch/v1
kind: Job
metadata:
  name: hello
  namespace: first
  labels:
    kueue.x-k8s.io/queue-name: first
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [echo, hello]
          resources:
            requests: {cpu: 100m}
