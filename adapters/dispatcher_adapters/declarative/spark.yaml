# SparkApplication, of Kubeflow's Spark operator.
name: SparkApplication.v1beta2.sparkoperator.k8s.io
plural: sparkapplications

# Not by suspend: an operator on the manager would keep setting the state back to SUSPENDED.
heldBy: AbsentOperator
suspend: spec.suspend

# The queue starts a suspended job, as it does a Job.
drop: [spec.suspend, spec.timeToLiveSeconds, spec.nodeSelector]
# The operator refuses a node selector for the job beside one for a role, which a flavor needs.
set:
  spec.driver.nodeSelector: variables.selectors.driver
  spec.executor.nodeSelector: variables.selectors.executor

# Any other state can lead to another run, by the restart policy.
succeededWhen: {field: status.applicationState.state, values: [COMPLETED]}
failedWhen:
  field: status.applicationState.state
  values: [FAILED]
  message: status.applicationState.errorMessage
activeWhen:
  field: status.applicationState.state
  values: [SUBMITTED, SUBMISSION_FAILED, RUNNING, SUCCEEDING, FAILING, PENDING_RERUN, INVALIDATING,
           SUSPENDING, RESUMING, UNKNOWN]
readyWhen: {field: status.applicationState.state, values: [RUNNING, SUCCEEDING]}
statusWithoutCopy:
  status.applicationState: {state: SUSPENDED}
  status.driverInfo: {}  # the CRD requires it
  status.executorState: null
  status.sparkApplicationId: null
  status.terminationTime: null

podFields:
- podSet: driver
  nodeSelector: [spec.driver.nodeSelector]
  tolerations: [spec.driver.tolerations]
  labels: [spec.driver.labels]
  annotations: [spec.driver.annotations]
- podSet: executor
  nodeSelector: [spec.executor.nodeSelector]
  tolerations: [spec.executor.tolerations]
  labels: [spec.executor.labels]
  annotations: [spec.executor.annotations]

dependencies:
  configMaps: [spec.sparkConfigMap, spec.hadoopConfigMap, spec.*.configMaps.*.name]
  secrets: [spec.imagePullSecrets.*, spec.*.secrets.*.name, spec.*.envSecretKeyRefs.*.name]
  volumes: [spec.volumes.*]
  containers: [spec.driver, spec.executor, spec.*.initContainers.*, spec.*.sidecars.*]

# A volume reaches a Pod only if that mounts it.
needs: |
  variables.roles.map(role, cel.bind(own, job.spec[role], [
    own.?template.?spec.orValue({}),
    {'containers': [own], ?'serviceAccountName': own.?serviceAccount,
     ?'priorityClassName': own.?priorityClassName},
    {'volumes':
      job.spec.?volumes.orValue([])
        .filter(volume, own.?volumeMounts.orValue([]).exists(mount, mount.name == volume.name))
      + own.?configMaps.orValue([]).map(each, {'configMap': {'name': each.name}})
      + own.?secrets.orValue([]).map(each, {'secret': {'secretName': each.name}})
      + [?job.spec.?sparkConfigMap, ?job.spec.?hadoopConfigMap]
        .map(name, {'configMap': {'name': name}})}])).flatten()

podSets: |
  [
    {'name': 'driver', 'template': variables.templates.driver},
    {'name': 'executor', 'template': variables.templates.executor, 'count': variables.executors}
  ]

variables:
  roles: "['driver', 'executor']"

  # The settings that Spark gets. Most fields of the job win over sparkConf.
  conf: |
    merge(
      [{?'spark.kubernetes.memoryOverheadFactor': job.spec.?memoryOverheadFactor},
       job.spec.?sparkConf.orValue({}),
       {?'spark.executor.instances': job.spec.executor.?instances}]
      + variables.roles.map(role, {
          ?'spark.' + role + '.cores': job.spec[role].?cores,
          ?'spark.' + role + '.memory': job.spec[role].?memory,
          ?'spark.' + role + '.memoryOverhead': job.spec[role].?memoryOverhead,
          ?'spark.kubernetes.' + role + '.request.cores': job.spec[role].?coreRequest,
          ?'spark.kubernetes.' + role + '.limit.cores': job.spec[role].?coreLimit})
      + (!job.spec.?dynamicAllocation.?enabled.orValue(false) ? [] : [{
          'spark.dynamicAllocation.enabled': 'true',
          ?'spark.dynamicAllocation.maxExecutors': job.spec.dynamicAllocation.?maxExecutors}]))

  # The names of those settings that are on.
  enabled: |
    variables.conf.filter(key, string(variables.conf[key]).trim().lowerAscii() == 'true')

  executors: |
    cel.bind(scaler,
      ['spark.dynamicAllocation', 'spark.streaming.dynamicAllocation']
        .filter(each, each + '.enabled' in variables.enabled),
      scaler == [] ? int(variables.conf[?'spark.executor.instances'].orValue(1))
      : scaler[0] + '.maxExecutors' in variables.conf
        ? int(variables.conf[scaler[0] + '.maxExecutors'])
        : fail('dynamic allocation has no upper limit. Set spec.dynamicAllocation.maxExecutors'))

  # Spark goes by the file's name, and not by spec.type.
  isPython: job.spec.?mainApplicationFile.orValue('').endsWith('.py')
  isR: job.spec.?mainApplicationFile.orValue('').lowerAscii().endsWith('.r')

  overheadFactors: |
    merge(variables.roles.map(role, {role: double(
      variables.conf[?'spark.' + role + '.memoryOverheadFactor']
        .or(variables.conf[?'spark.kubernetes.memoryOverheadFactor'])
        .orValue(variables.isPython || variables.isR ? 0.4 : 0.1))}))

  heapMiB: |
    merge(variables.roles.map(role, {role:
      jvmBytes(variables.conf[?'spark.' + role + '.memory'].orValue('1g'), 'm') / 1048576}))

  overheadMiB: |
    merge(variables.roles.map(role, cel.bind(key, 'spark.' + role, {role:
      key + '.memoryOverhead' in variables.conf
      ? jvmBytes(variables.conf[key + '.memoryOverhead'], 'm') / 1048576
      : math.greatest(
          int(variables.overheadFactors[role] * double(variables.heapMiB[role])),
          jvmBytes(variables.conf[?key + '.minMemoryOverhead'].orValue('384m'), 'm') / 1048576)})))

  offHeapMiB: |
    !('spark.memory.offHeap.enabled' in variables.enabled) ? 0
    : jvmBytes(variables.conf[?'spark.memory.offHeap.size'].orValue('0'), 'b') / 1048576

  pythonMiB: |
    !variables.isPython ? 0
    : jvmBytes(variables.conf[?'spark.executor.pyspark.memory'].orValue('0'), 'm') / 1048576

  memoryMiB: |
    {'driver': variables.heapMiB.driver + variables.overheadMiB.driver,
     'executor': variables.heapMiB.executor + variables.overheadMiB.executor
                 + variables.offHeapMiB + variables.pythonMiB}

  # From spark.ROLE.resource.NAME.amount and its vendor, and from the field gpu.
  devices: |
    merge(variables.roles.map(role, {role: merge(
      variables.conf
        .filter(key, key.matches('^spark[.]' + role + '[.]resource[.][^.]+[.]amount$'))
        .map(key, {variables.conf[key.replace('.amount', '.vendor')] + '/' + key.split('.')[3]:
                   variables.conf[key]})
      + [?job.spec[role].?gpu].filter(gpu, gpu.name != '' && gpu.quantity > 0)
        .map(gpu, {gpu.name: string(gpu.quantity)}))}))

  resources: |
    merge(variables.roles.map(role,
      cel.bind(memory, {'memory': string(variables.memoryMiB[role]) + 'Mi'},
      cel.bind(cores, variables.conf[?'spark.' + role + '.cores'].orValue(1),
      cel.bind(request, variables.conf[?'spark.kubernetes.' + role + '.request.cores'],
      cel.bind(limit, variables.conf[?'spark.kubernetes.' + role + '.limit.cores'],
        {role: {
          'requests':
            merge([memory, variables.devices[role], {'cpu': string(request.orValue(cores))}]),
          'limits': merge([memory, variables.devices[role], {'cpu': limit.orValue(null)}])}}))))))

  # Spark takes over the template's container that has its name, or else the first.
  containers: |
    merge(variables.roles.map(role,
      cel.bind(name, 'spark-kubernetes-' + role,
      cel.bind(given, job.spec[role].?template.?spec.?containers.orValue([]),
      cel.bind(main, (given.filter(each, each.?name.orValue('') == name) + given + [{}])[0],
        {role: [merge([main, {'name': name, 'resources': variables.resources[role]}])]
               + given.filter(each, each != main)
               + job.spec[role].?sidecars.orValue([])})))))

  selectors: |
    merge(variables.roles.map(role,
      {role: merge([?job.spec.?nodeSelector, ?job.spec[role].?nodeSelector])}))

  templates: |
    merge(variables.roles.map(role,
      cel.bind(own, job.spec[role],
      cel.bind(given, own.?template.?spec.orValue({}),
        {role: {'spec': merge([given, {
          'containers': variables.containers[role],
          'initContainers': given.?initContainers.orValue([]) + own.?initContainers.orValue([]),
          'tolerations': given.?tolerations.orValue([]) + own.?tolerations.orValue([]),
          'nodeSelector': variables.selectors[role],
          ?'affinity': own.?affinity,
          ?'priorityClassName': own.?priorityClassName}])}}))))
