# Three profiles. An AdmissionCheck picks one by annotation multicluster-dispatcher.dev/profile.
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
  - schedulerName: spill-to-cloud # on-premises before cloud, by the MultiKueueClusters' labels
    plugins:
      multiPoint:
        enabled:
          - name: Tiers
    pluginConfig:
      - name: Tiers
        args:
          tiers:
            - selector: site=home
            - selector: site=cloud
              after: 10m
