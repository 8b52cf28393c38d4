apiVersion: multicluster-dispatcher.dev/v1alpha1
kind: DispatcherConfiguration
controllerName: acme.example/dispatcher
dependencies:
  namespaces: OptIn
placement:
  profiles:
    - plugins:
        multiPoint:
          enabled: [{name: Tiers}]
      pluginConfig:
        - name: Tiers
          args:
            tiers: [{selector: site=home}, {selector: site=cloud, after: 10m}]
