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
          summary: No replica of {{ $labels.job }} can watch the manager.
          description: The logs name the resource and the error.

      - alert: DispatcherWorkerDown
        expr: max by (namespace, job, cluster) (dispatcher_worker_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.cluster }} is unreachable.
          description: >-
            It gets no jobs, and those that it runs are dispatched again after workerLostTimeout.
            `dispatcher status` gives the cause.

      - alert: DispatcherAllWorkersDown
        expr: max by (namespace, job) (dispatcher_worker_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} reaches no worker."
          description: No job can start. Suspect the manager's network, or expired credentials.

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
