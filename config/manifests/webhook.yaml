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
