# A Prometheus rule file. For the Prometheus Operator, put it under the `spec` of a PrometheusRule.
# Each alert keeps `namespace` and `job`, which tell two dispatchers apart.
groups:
  - name: multicluster-dispatcher
    rules:
      - alert: DispatcherAbsent
        expr: absent(dispatcher_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No dispatcher is being scraped.
          description: Check that its Pods run, and that Prometheus reaches metrics.bindAddress.

      - alert: DispatcherHasNoLeader
        expr: max by (namespace, job) (dispatcher_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} dispatches.
          description: The replicas' logs say why they cannot take the Lease.

      - alert: DispatcherCannotWatchManager
        expr: max by (namespace, job) (dispatcher_manager_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} can watch all that it needs on the manager.
          description: The logs name the resource and the error.

      - alert: DispatcherWatchFails
        expr: max by (namespace, job, server, cluster, resource) (dispatcher_watch_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.resource }} cannot be watched on {{ $labels.server }} {{ $labels.cluster }}."
          description: >-
            Jobs that need this resource wait, and others go on. The logs have the error.

      - alert: DispatcherUnreadableObjects
        expr: max by (namespace, job, server, cluster, resource) (dispatcher_unreadable_objects) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some {{ $labels.resource }} on {{ $labels.server }} {{ $labels.cluster }} cannot be read in full.
          description: They affect only themselves. The logs name each object and its field.

      - alert: DispatcherWorkerDown
        expr: >-
          max by (namespace, job, cluster) (dispatcher_worker_up) == 0
          unless on (namespace, job, cluster) dispatcher_worker_outage{reason="DeclaredDead"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.cluster }} cannot be used.
          description: It gets no jobs. `dispatcher status` gives the cause.

      - alert: DispatcherWorkerSilent
        expr: >-
          sum by (namespace, job, cluster) (dispatcher_stale_workloads{reason="ClientConnectionFailed"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No status comes for {{ $value }} jobs, because {{ $labels.cluster }} does not answer.
          description: >-
            After workerLostTimeout, those that another worker could hold are dispatched again,
            unless their policy is to wait. If nothing runs there any more, declare it dead.

      - alert: DispatcherWorkerGivesNoStatus
        expr: >-
          sum by (namespace, job, cluster, reason)
          (dispatcher_stale_workloads{reason!~"ClientConnectionFailed|Connecting|DeclaredDead"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "No status comes for {{ $value }} jobs on {{ $labels.cluster }}: {{ $labels.reason }}."
          description: >-
            The worker may well be alive, so they stay there until the cause is fixed.
            `dispatcher status` and `dispatcher explain JOB` have the details.

      - alert: DispatcherQueueHasNoWorker
        expr: max by (namespace, job, cluster_queue) (multikueue_cluster_status{active="True"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: ClusterQueue {{ $labels.cluster_queue }} has no active worker.
          description: None of its jobs can start. `dispatcher status` gives each worker's cause.

      - alert: DispatcherAllWorkersDown
        expr: max by (namespace, job) (dispatcher_worker_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} can use no worker."
          description: >-
            No job can start, and those that run are left running. Suspect the manager's network,
            or expired credentials.

      - alert: DispatcherJobsWaitLong
        expr: max by (namespace, job, cluster_queue) (dispatcher_longest_wait_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job in {{ $labels.cluster_queue }} has had quota but no worker for over an hour.
          description: "`dispatcher explain JOB` says why it waits."

      - alert: DispatcherWorkerRefusesJobs
        expr: sum by (namespace, job, cluster) (increase(dispatcher_refusals_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.cluster }} keeps refusing jobs.
          description: The events with reason Refused quote it, and `dispatcher doctor` finds what it lacks.

      - alert: DispatcherFaults
        expr: sum by (namespace, job) (increase(dispatcher_faults_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps failing on some job."
          description: The events with reason Fault name the job and the cause.

      - alert: DispatcherPluginFails
        expr: sum by (namespace, job, plugin) (increase(dispatcher_plugin_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Placement plugin {{ $labels.plugin }} keeps failing.
          description: Jobs wait, or are placed without it, as its failurePolicy says.

      - alert: DispatcherInvalidPrices
        expr: max by (namespace, job, cluster) (dispatcher_invalid_prices) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No cost is counted on {{ $labels.cluster }}, because its prices are malformed.
          description: Its jobs and their hours are not affected. `dispatcher doctor` names the mistake.

      - alert: DispatcherRequestsFail
        expr: >-
          sum by (namespace, job, server, cluster) (rate(dispatcher_requests_total{code=~"none|429|5.."}[5m]))
          / sum by (namespace, job, server, cluster) (rate(dispatcher_requests_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.server }} {{ $labels.cluster }} fail."
          description: Its API server is overloaded, or the way to it is unreliable.

      - alert: DispatcherBacklog
        expr: max by (namespace, job, queue, cluster) (dispatcher_queue_depth) > 500
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} does not keep up with its {{ $labels.queue }}."
          description: Look at its CPU, and at the time that requests and plugins take.
