# Registers the dispatcher's webhook on the manager. It needs a Service in front of
# webhook.bindAddress, and in caBundle the authority of the certificate in webhook.certDir.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: multicluster-dispatcher
webhooks:
  - name: jobs.multicluster-dispatcher.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded # Kueue's own webhook may add the queue's label after us
    clientConfig:
      service: {namespace: kueue-system, name: multicluster-dispatcher, path: /mutate}
      caBundle: ""
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, kueue-system]}
    rules:
      - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
      - operations: [CREATE]
        apiGroups: [jobset.x-k8s.io]
        apiVersions: [v1alpha2]
        resources: [jobsets]
      - operations: [CREATE]
        apiGroups: [kubeflow.org]
        apiVersions: [v1]
        resources: [jaxjobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
      - {operations: [CREATE], apiGroups: [kubeflow.org], apiVersions: [v2beta1], resources: [mpijobs]}
      - operations: [CREATE]
        apiGroups: [ray.io]
        apiVersions: [v1]
        resources: [rayclusters, rayjobs, rayservices]
      - operations: [CREATE]
        apiGroups: [trainer.kubeflow.org]
        apiVersions: [v1alpha1]
        resources: [trainjobs]
      - operations: [CREATE]
        apiGroups: [workload.codeflare.dev]
        apiVersions: [v1beta2]
        resources: [appwrappers]
  # Only queued Pods wait for us. Kueue's own webhook must come first, as it does by its name.
  - name: pods.multicluster-dispatcher.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    clientConfig:
      service: {namespace: kueue-system, name: multicluster-dispatcher, path: /mutate}
      caBundle: ""
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, kueue-system]}
    objectSelector:
      matchExpressions: [{key: kueue.x-k8s.io/queue-name, operator: Exists}]
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
      - {operations: [CREATE, UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [statefulsets]}
      - operations: [CREATE, UPDATE]
        apiGroups: [leaderworkerset.x-k8s.io]
        apiVersions: [v1]
        resources: [leaderworkersets]
