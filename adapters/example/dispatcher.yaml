apiVersion: multicluster-dispatcher.dev/v1alpha1
kind: DispatcherConfiguration
adapters:
  custom:
  - name: RenderJob.v1.render.example
    nativeManager: render.example/operator
    activeWhen: {field: status.phase, values: [Running]}
    statusWithoutCopy: {status.phase: Suspended}
    succeededWhen: {field: status.phase, values: [Succeeded]}
    failedWhen: {field: status.phase, values: [Failed]}
