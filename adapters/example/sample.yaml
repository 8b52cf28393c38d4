apiVersion: render.example/v1
kind: RenderJob
metadata:
  name: teapot
  labels:
    kueue.x-k8s.io/queue-name: demo
spec:
  renderers: 2
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: render
        image: busybox
        command: [sleep, "30"]
        resources:
          requests: {cpu: 500m}
