apiVersion: multicluster-dispatcher.dev/v1alpha1
kind: DispatcherConfiguration
health: {healthProbeBindAddress: "0"}
metrics: {bindAddress: "0"}
remotePods: {enabled: true}
placement:
  profiles:
    - plugins:
        multiPoint:
          enabled: [{name: cost, weight: 10}]
      pluginConfig:
        - name: cost
          args:
            guestURL: builtin://cost
            guestConfig: {label: price}
