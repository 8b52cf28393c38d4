# Workflow, of Argo Workflows.
name: Workflow.v1alpha1.argoproj.io
plural: workflows

# A controller ignores a Workflow with another instance ID than its own. Suspending it would not do:
# a controller on the manager would write its status.
heldBy:
  field: metadata.labels.workflows\.argoproj\.io/controller-instanceid
  value: multicluster-dispatcher
suspend: spec.suspend
drop: [spec.ttlStrategy]
forward: [spec.shutdown, spec.suspend]
# No timeLimit: exit handlers outlast activeDeadlineSeconds, and waiting for a lock does not count.

succeededWhen: {field: status.phase, values: [Succeeded]}
failedWhen: {field: status.phase, values: [Failed, Error], message: status.message}
activeWhen: {field: status.phase, values: [Running]}
statusWithoutCopy:
  status.phase: Pending
  status.startedAt: null
  status.progress: null
  status.message: null
  status.conditions: null
  status.nodes: null
  status.compressedNodes: null
  status.offloadNodeStatusVersion: null

# A template's own node selector and tolerations replace those of the Workflow.
podFields:
- nodeSelector:
  - spec.nodeSelector
  - spec.*.nodeSelector
  - spec.templates.*.nodeSelector
  - spec.templates.*.dag.tasks.*.inline.nodeSelector
  - spec.templates.*.steps.*.*.inline.nodeSelector
  tolerations:
  - spec.tolerations
  - spec.*.tolerations
  - spec.templates.*.tolerations
  - spec.templates.*.dag.tasks.*.inline.tolerations
  - spec.templates.*.steps.*.*.inline.tolerations
  labels: [spec.podMetadata.labels]
  annotations: [spec.podMetadata.annotations]

dependencies:
  secrets:
  - spec.imagePullSecrets.*.name
  - spec.templates.*.*.artifacts.*.*.accessKeySecret.name
  - spec.templates.*.*.artifacts.*.*.secretKeySecret.name
  - spec.templates.*.*.artifacts.*.*.accountKeySecret.name
  - spec.templates.*.*.artifacts.*.*.serviceAccountKeySecret.name
  - spec.templates.*.*.artifacts.*.*.usernameSecret.name
  - spec.templates.*.*.artifacts.*.*.passwordSecret.name
  - spec.templates.*.*.artifacts.*.*.sshPrivateKeySecret.name
  volumes: [spec.volumes.*, spec.templates.*.volumes.*]
  containers:
  - spec.templates.*.container
  - spec.templates.*.script
  - spec.templates.*.containerSet.containers.*
  - spec.templates.*.initContainers.*
  - spec.templates.*.sidecars.*

# One step may make a ConfigMap or a Secret for another, and a resource template even a claim.
# A volume reaches a Pod only if that mounts it.
needs: |
  cel.bind(templates, job.spec.?templates.orValue([]),
  cel.bind(others, variables.indirect.map(each, [?each.?inline, ?each.?templateDefaults]).flatten(),
  cel.bind(volumes, ([job.spec] + templates + others).map(each, each.?volumes.orValue([])).flatten()
    .filter(volume, volume.name in variables.mounted || variables.mayMountOthers),
    variables.isOnePod
    ? [{'containers': [?variables.only.?container, ?variables.only.?script],
        'volumes': volumes,
        ?'serviceAccountName': variables.only.?serviceAccountName.or(job.spec.?serviceAccountName),
        ?'priorityClassName': variables.pod.?priorityClassName}]
    : [{'volumes': (templates + others).exists(each, has(each.resource)) ? []
          : volumes.filter(each, has(each.persistentVolumeClaim)),
        ?'serviceAccountName': job.spec.?serviceAccountName,
        ?'priorityClassName': job.spec.?podPriorityClassName}])))

podSets: |
  variables.artifactsGoWithIt
  ? fail('artifactGC.strategy is OnWorkflowDeletion, so its artifacts would be deleted with its '
         + 'copy on the worker, soon after it ends. Use OnWorkflowCompletion or Never')
  : [{'template': {'spec': variables.isOnePod ? variables.pod : variables.placement}}]

variables:
  artifacts: |
    job.spec.?templates.orValue([]).map(each, each.?outputs.?artifacts.orValue([])).flatten()

  artifactsGoWithIt: |
    ([job.spec] + variables.artifacts)
      .exists(each, each.?artifactGC.?strategy.orValue('') == 'OnWorkflowDeletion')

  mounted: |
    job.spec.?templates.orValue([])
      .map(each, [?each.?container, ?each.?script, ?each.?containerSet]
        + each.?containerSet.?containers.orValue([])
        + each.?initContainers.orValue([]) + each.?sidecars.orValue([])).flatten()
      .map(each, each.?volumeMounts.orValue([])).flatten().map(mount, mount.name)

  mayMountOthers: |
    size(variables.indirect) > 0 || variables.mounted.exists(name, name.contains('{{'))

  # The parts of the Workflow that define a Pod, or some of it, outside `templates`.
  indirect: |
    cel.bind(templates, job.spec.?templates.orValue([]),
      ([job.spec] + templates
        + templates.map(each, each.?steps.orValue([]).flatten()).flatten()
        + templates.map(each, each.?dag.?tasks.orValue([])).flatten())
      .filter(each, has(each.workflowTemplateRef) || has(each.templateRef) || has(each.inline)
        || has(each.templateDefaults) || has(each.podSpecPatch) || has(each.hooks)))

  # How many of several steps run at once depends on their results, so the annotation must say.
  isOnePod: |
    !('multicluster-dispatcher.dev/size' in job.metadata.?annotations.orValue({}))
    && size(job.spec.?templates.orValue([])) == 1
    && (has(variables.only.container) || has(variables.only.script))
    && !['workflowTemplateRef', 'templateDefaults', 'hooks', 'podSpecPatch', 'podResources',
         'resourceClaims'].exists(field, field in job.spec || field in variables.only)

  only: job.spec.templates[0]

  placement: |
    {?'nodeSelector': job.spec.?nodeSelector,
     ?'tolerations': job.spec.?tolerations,
     ?'affinity': job.spec.?affinity,
     ?'priorityClassName': job.spec.?podPriorityClassName}

  pod: |
    cel.bind(only, variables.only, {
      'containers':
        [{'name': 'main', ?'resources': only.?container.or(only.?script).?resources}]
        + only.?sidecars.orValue([]).map(each, {'name': each.name, ?'resources': each.?resources}),
      'initContainers': only.?initContainers.orValue([]).map(each,
        {'name': each.name, ?'resources': each.?resources, ?'restartPolicy': each.?restartPolicy}),
      ?'nodeSelector': only.?nodeSelector.or(job.spec.?nodeSelector),
      ?'tolerations': only.?tolerations.or(job.spec.?tolerations),
      ?'affinity': only.?affinity.or(job.spec.?affinity),
      ?'priorityClassName': only.?priorityClassName.or(job.spec.?podPriorityClassName)})
