apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - plugins:
      multiPoint:
        enabled:
          - name: cost
            weight: 3
    pluginConfig:
      - name: cost
        args:
          guestURL: builtin://cost
