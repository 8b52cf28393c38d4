apiVersion: multicluster-dispatcher.dev/v1alpha1
kind: DispatcherConfiguration
adapters:
  custom:
  - name: RenderJob.v1.render.example
    heldBy: AbsentOperator
    podSets: "[{'count': job.spec.renderers, 'template': job.spec.template}]"
    activeWhen: {field: status.phase, values: [Running]}
    succeededWhen: {field: status.phase, values: [Succeeded]}
    failedWhen: {field: status.phase, values: [Failed]}
