apiVersion: multicluster-dispatcher.dev/v1alpha1
kind: DispatcherConfiguration
placement:
  strategy: AllAtOnce
