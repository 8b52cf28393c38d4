# A worker with 2 CPUs of its own, which may borrow 30 more from its cohort.
#
# Objects are written as `kubectl get -o yaml` prints them. Usage and backlog come from a
# ClusterQueue's status. Without a LocalQueue, every job goes to the first ClusterQueue.
# Namespace selectors do not apply.
apiVersion: multicluster-dispatcher.dev/v1alpha1
kind: SimulatedFleet
clusters:
  - name: west
    objects:
      - apiVersion: kueue.x-k8s.io/v1beta2
        kind: ClusterQueue
        metadata: {name: batch}
        spec:
          cohortName: shared
          resourceGroups:
            - coveredResources: [cpu]
              flavors: [{name: spot, resources: [{name: cpu, nominalQuota: 2}]}]
      - apiVersion: kueue.x-k8s.io/v1beta2
        kind: Cohort
        metadata: {name: shared}
        spec:
          resourceGroups:
            - coveredResources: [cpu]
              flavors: [{name: spot, resources: [{name: cpu, nominalQuota: 30}]}]
