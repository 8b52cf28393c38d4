# Two profiles. An AdmissionCheck picks one with annotation multicluster-dispatcher.dev/profile.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
    plugins:
      multiPoint:
        enabled:
          - name: cheapest
            weight: 3
    pluginConfig:
      - name: cheapest
        args:
          guestURL: builtin://cost # or guestPath, which starts at this file's folder
          guestConfig: '{"label": "price"}'
  - schedulerName: urgent
    strategy: AllAtOnce
