# Works next to stock MultiKueue, for the AdmissionChecks that name this controller.
apiVersion: multicluster-dispatcher.dev/v1alpha1
kind: DispatcherConfiguration
controllerName: acme.example/dispatcher
workerLostTimeout: 1h30m
adapters:
  enabled:
    - batch/job
namespaceSelector:
  matchLabels:
    acme.example/remote-jobs: "true"
