# PipelineRun, of Tekton Pipelines.
name: PipelineRun.v1.tekton.dev
plural: pipelineruns

heldBy: ManagedBy
nativeManager: tekton.dev/pipeline
# The same field cancels a run, and it is the only one that Tekton lets anyone change.
suspend: {field: spec.status, value: PipelineRunPending}
forward: [spec.status]

succeededWhen: {condition: Succeeded}
failedWhen: {condition: Succeeded, status: "False"}
# A pending run has the same condition as one that runs, but no start time.
activeWhen: {field: status.startTime}
statusWithoutCopy:
  status.conditions: [{type: Succeeded, status: Unknown, reason: PipelineRunPending}]
  status.childReferences: null
  status.skippedTasks: null
  status.finallyStartTime: null

timeLimit:
  cel: |
    job.spec.?status.orValue('') == 'PipelineRunPending' ? 0
    : duration(job.spec.?timeouts.?pipeline.orValue('0s')).getSeconds()

podOwners: [taskruns.tekton.dev]
# A task's own node selector and tolerations replace the run's. Its Pods inherit the run's metadata.
podFields:
- nodeSelector:
  - spec.taskRunTemplate.podTemplate.nodeSelector
  - spec.taskRunSpecs.*.podTemplate.nodeSelector
  tolerations:
  - spec.taskRunTemplate.podTemplate.tolerations
  - spec.taskRunSpecs.*.podTemplate.tolerations
  labels: [metadata.labels]
  annotations: [metadata.annotations]

dependencies:
  secrets:
  - spec.taskRunTemplate.podTemplate.imagePullSecrets.*.name
  - spec.taskRunSpecs.*.podTemplate.imagePullSecrets.*.name
  volumes:
  - spec.workspaces.*
  - spec.taskRunTemplate.podTemplate.volumes.*
  - spec.taskRunSpecs.*.podTemplate.volumes.*
  - spec.pipelineSpec.*.*.taskSpec.volumes.*
  containers:
  - spec.taskRunTemplate.podTemplate
  - spec.taskRunSpecs.*.podTemplate
  - spec.pipelineSpec.*.*.taskSpec.stepTemplate
  - spec.pipelineSpec.*.*.taskSpec.steps.*
  - spec.pipelineSpec.*.*.taskSpec.sidecars.*

# One task may make a ConfigMap or a Secret for another.
needs: |
  [variables.placement,
   {?'serviceAccountName': job.spec.?taskRunTemplate.?serviceAccountName,
    'volumes': job.spec.?workspaces.orValue([])
      .filter(each, variables.isOnePod || has(each.persistentVolumeClaim))}]

podSets: |
  [{'template': {'spec': merge([
    variables.placement, variables.isOnePod ? {'containers': variables.containers} : {}])}}]

variables:
  tasks: job.spec.?pipelineSpec.?tasks.orValue([]) + job.spec.?pipelineSpec.?finally.orValue([])

  # Of any other run, the annotation must say how many Pods it has at once. A workspace with a claim
  # brings one more Pod, the affinity assistant, and taskRunSpecs can change what a task requests.
  isOnePod: |
    !('multicluster-dispatcher.dev/size' in job.metadata.?annotations.orValue({}))
    && size(variables.tasks) == 1
    && variables.tasks[0].?taskSpec.?steps.hasValue()
    && !has(variables.tasks[0].matrix)
    && !has(job.spec.taskRunSpecs)
    && !job.spec.?workspaces.orValue([])
         .exists(each, has(each.persistentVolumeClaim) || has(each.volumeClaimTemplate))

  placement: |
    cel.bind(pod, job.spec.?taskRunTemplate.?podTemplate.orValue({}), {
      ?'nodeSelector': pod.?nodeSelector,
      ?'tolerations': pod.?tolerations,
      ?'affinity': pod.?affinity,
      ?'runtimeClassName': pod.?runtimeClassName,
      ?'priorityClassName': pod.?priorityClassName})

  # Steps run one by one, but each is a container that keeps its requests until the Pod ends.
  resources: |
    cel.bind(task, variables.tasks[0].taskSpec,
      task.steps.map(step, merge([?task.?stepTemplate.?computeResources, ?step.?computeResources]))
      + task.?sidecars.orValue([]).map(sidecar, sidecar.?computeResources.orValue({})))

  containers: |
    lists.range(size(variables.resources)).map(position,
      {'name': 'container-' + string(position), 'resources': variables.resources[position]})
