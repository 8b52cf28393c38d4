# Required. Build it from the project's Dockerfile, and give its name with a tag or a digest.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The dispatcher's settings, as in a DispatcherConfiguration. The roles and the webhook follow them.
# The chart itself sets `health`, `metrics`, `webhook` and `remotePods.bindAddress`. A change
# restarts the pods. settings.schema.json lists the keys, and any other is refused.
config: {}
# The text of such a file, for `--set-file configFile=dispatcher.yaml`. `config` wins over it.
configFile: ""
# debug, info, warning or error.
logLevel: info

# Serve the webhook and dispatch nothing, as during a migration.
webhookOnly: false

# The admission webhook, which keeps the manager from running dispatched jobs.
webhook:
  # Without it, each job must set `managedBy` itself. Nominate mode never has a webhook.
  enabled: true
  # Narrows the namespaces whose jobs it sees. System namespaces, the release's and
  # `config.namespace` are always left out.
  namespaceSelector: {}
  # Without cert-manager, the chart makes a certificate for ten years, and upgrades keep it.
  # To replace it, delete the Secret multicluster-dispatcher-tls, upgrade, and restart the pods.
  # Queued jobs are refused until the pods have the new one.
  certManager:
    enabled: false
    # An issuer of yours that fills in ca.crt. Without one, the chart makes its own.
    issuerRef: {}

# With `config.remotePods.enabled`, the API server calls the leader's pod on port 10250, as it calls
# a kubelet. Set both of these if it verifies kubelets' certificates.
kubeletEndpoint:
  # A free address in the range of Services. A Service takes it, and the virtual Nodes then have an
  # address that never changes. The control plane must be able to reach Services.
  clusterIP: ""
  # A Secret with tls.crt and tls.key for that address, from the kubelets' authority.
  tlsSecret: ""

# Lets whoever has `view` or `edit` in a namespace use `status`, `explain`, `dashboard` and `logs`.
jobOwners:
  enabled: true
  # These groups may read AdmissionChecks, which name the workers and tell whether the dispatcher
  # runs. With none, the commands still work, but cannot warn that it is down.
  groups: [system:authenticated]

# WebAssembly plugins.
plugins:
  # Each is mounted at /plugins/NAME, for `guestPath`.
  configMaps: []
  # A Secret of type kubernetes.io/dockerconfigjson in the release's namespace, for each `guestURL`
  # that starts with oci://. It may name several registries, and can change without a restart.
  pullSecret: ""

# An estimator for each of these workers, such as {name: worker1}. They run in
# `config.estimator.serviceNamespace`, which for them defaults to `config.namespace`. Each mounts key
# `kubeconfig` of the Secret `kubeconfigSecret` there, by default the one that `join` makes.
# Any other namespace must exist, and have those Secrets and any `imagePullSecrets`. Two releases
# with estimators for one worker need their own `serviceNamespace` or `servicePrefix`.
# The pods share the dispatcher's image, log level, pod labels, pod annotations and scheduling.
estimators:
  clusters: []
  # Secrets with tls.crt, tls.key and ca.crt, for mutual TLS. Each ca.crt signed the other's tls.crt.
  tls:
    serverSecret: "" # in the estimators' namespace, with a certificate for *.NAMESPACE.svc
    clientSecret: "" # in the release's
  replicas: 1 # for each worker
  resources:
    requests: {cpu: 100m, memory: 192Mi}

# Prometheus metrics on port 8080, and a Service for them. Alert rules are not installed.
metrics:
  enabled: true
  # For the Prometheus Operator.
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s

# One replica leads, and all serve the webhook.
replicas: 2
# Lets one replica be evicted at a time.
podDisruptionBudget:
  enabled: true
# There is no limit, because memory grows with the number of jobs.
resources:
  requests: {cpu: 250m, memory: 256Mi}

# These are added to the service account, the pods or their container as they are.
serviceAccount:
  annotations: {}
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
env: []
volumes: []
volumeMounts: []

# The kinds of job, as `dispatcher adapters -o helm-values` prints them. Replace the list with that
# command's output to add an adapter, and set `config.adapters.enabled` to use fewer. An entry of
# `config.adapters.custom` that has a `plural`, or is shipped, as in [{use: spark}], needs none here.
kinds:
- adapter: batch/job
  group: batch
  version: v1
  resource: jobs
  reportsStatus: true
  operations: [CREATE]
- adapter: jobset.x-k8s.io/jobset
  group: jobset.x-k8s.io
  version: v1alpha2
  resource: jobsets
  reportsStatus: true
  operations: [CREATE]
- adapter: kubeflow.org/jaxjob
  group: kubeflow.org
  version: v1
  resource: jaxjobs
  reportsStatus: true
  operations: [CREATE]
- adapter: kubeflow.org/mpijob
  group: kubeflow.org
  version: v2beta1
  resource: mpijobs
  reportsStatus: true
  operations: [CREATE]
- adapter: kubeflow.org/paddlejob
  group: kubeflow.org
  version: v1
  resource: paddlejobs
  reportsStatus: true
  operations: [CREATE]
- adapter: kubeflow.org/pytorchjob
  group: kubeflow.org
  version: v1
  resource: pytorchjobs
  reportsStatus: true
  operations: [CREATE]
- adapter: kubeflow.org/tfjob
  group: kubeflow.org
  version: v1
  resource: tfjobs
  reportsStatus: true
  operations: [CREATE]
- adapter: kubeflow.org/xgboostjob
  group: kubeflow.org
  version: v1
  resource: xgboostjobs
  reportsStatus: true
  operations: [CREATE]
- adapter: leaderworkerset.x-k8s.io/leaderworkerset
  group: leaderworkerset.x-k8s.io
  version: v1
  resource: leaderworkersets
  reportsStatus: false
  operations: [CREATE, UPDATE]
  showsReadiness: true
- adapter: pod
  group: ''
  version: v1
  resource: pods
  reportsStatus: true
  operations: [CREATE]
- adapter: ray.io/raycluster
  group: ray.io
  version: v1
  resource: rayclusters
  reportsStatus: true
  operations: [CREATE]
  autoscales: true
- adapter: ray.io/rayjob
  group: ray.io
  version: v1
  resource: rayjobs
  reportsStatus: true
  operations: [CREATE]
  autoscales: true
- adapter: ray.io/rayservice
  group: ray.io
  version: v1
  resource: rayservices
  reportsStatus: true
  operations: [CREATE]
  autoscales: true
- adapter: statefulset
  group: apps
  version: v1
  resource: statefulsets
  reportsStatus: false
  operations: [CREATE, UPDATE]
  showsReadiness: true
- adapter: trainer.kubeflow.org/trainjob
  group: trainer.kubeflow.org
  version: v1alpha1
  resource: trainjobs
  reportsStatus: true
  operations: [CREATE]
- adapter: workload.codeflare.dev/appwrapper
  group: workload.codeflare.dev
  version: v1beta2
  resource: appwrappers
  reportsStatus: true
  operations: [CREATE]
