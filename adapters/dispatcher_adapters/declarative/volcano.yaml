# Volcano's Job.
name: Job.v1alpha1.batch.volcano.sh
plural: jobs

# Its controller takes every job, and it has no way to create one suspended.
heldBy: AbsentOperator
drop: [spec.ttlSecondsAfterFinished]

succeededWhen: {field: status.state.phase, values: [Completed]}
# Only a Command on the worker could resume an aborted job, which would hold its quota till then.
failedWhen:
  field: status.state.phase
  values: [Failed, Terminated, Aborted]
  message: status.state.message
# A job is Pending until minAvailable Pods run, so some may run before that.
activeWhen:
  cel: |
    job.status.?state.?phase.orValue('Pending') != 'Pending'
    || ['pending', 'running', 'terminating', 'unknown'].exists(count, count in job.status)
readyWhen: {field: status.state.phase, values: [Running, Completing]}
statusWithoutCopy:
  status.state: {phase: Pending}
  status.pending: null
  status.running: null
  status.terminating: null
  status.unknown: null
  status.succeeded: null
  status.failed: null
  status.taskStatusCount: null
  status.runningDuration: null

# Volcano makes the claim of a volume that has a volumeClaim.
needs: |
  job.spec.tasks.filter(task, task.?replicas.orValue(0) > 0).map(task,
    merge([{?'priorityClassName': job.spec.?priorityClassName}, task.template.spec]))
  + [{'volumes': job.spec.?volumes.orValue([])
       .filter(each, has(each.volumeClaimName) && !has(each.volumeClaim))
       .map(each, {'persistentVolumeClaim': {'claimName': each.volumeClaimName}})}]

# A task without a name gets the one that Volcano would give it.
podSets: |
  lists.range(size(job.spec.tasks)).map(position, cel.bind(task, job.spec.tasks[position], {
    'name': task.?name.orValue('default' + string(position)),
    'count': task.?replicas.orValue(0),
    'template':
      merge([{'spec': {?'priorityClassName': job.spec.?priorityClassName}}, task.template])}))
