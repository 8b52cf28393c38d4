apiVersion: multicluster-dispatcher.dev/v1alpha1
kind: DispatcherConfiguration
placement:
  profiles:
    - plugins:
        multiPoint:
          enabled:
            - {name: Greenest, weight: 5}
      pluginConfig:
        - name: Greenest
          args:
            guestPath: plugin.wasm
            guestConfig: {region: eu}
