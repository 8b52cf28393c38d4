# Only chooses workers; stock MultiKueue mirrors the jobs. Kueue's own configuration must set
# multiKueue.dispatcherName to an external name, such as acme.example/dispatcher.
apiVersion: multicluster-dispatcher.dev/v1alpha1
kind: DispatcherConfiguration
mode: Nominate
placement:
  spillAfter: 30s
  maxNominations: 2
