{{- /* A dispatched Pod is the job itself, so what happens to its virtual Node must not end it. */ -}}
{{- $name := include "dispatcher.virtualNodes" . -}}
{{- if $name -}}
{{- $prefix := include "dispatcher.nodePrefix" . -}}
# An Eviction gives only its Pod's name, so this is evaluated for each queued Pod in the namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-evictions
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore # real Nodes must always be drainable
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods/eviction]}
  validations:
    - message: this Pod runs on a worker, and evicting it would end its job. Use `dispatcher drain WORKER`
      expression: >-
        params.metadata.name != request.name
        || !params.spec.?nodeName.orValue('').startsWith('{{ $prefix }}')
        || !params.spec.?schedulerName.orValue('').startsWith('multicluster-dispatcher.dev/')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-evictions
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-evictions
  validationActions: [Deny]
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchLabels: {kueue.x-k8s.io/managed: "true"}
---
# While the dispatcher is down, the node controller would mark these Pods unready, and Kueue would
# evict them for that. Taint eviction and Pod GC delete a Pod only once they have written its status.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-pod-status
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods/status]}
  matchConditions:
    - name: by-the-control-plane
      expression: >-
        request.userInfo.username in ['system:kube-controller-manager',
          'system:serviceaccount:kube-system:node-controller',
          'system:serviceaccount:kube-system:pod-garbage-collector']
  validations:
    - message: this Pod runs on a worker, whatever the state of its virtual Node
      expression: >-
        has(oldObject.metadata.deletionTimestamp)
        || !oldObject.spec.?nodeName.orValue('').startsWith('{{ $prefix }}')
        || !oldObject.spec.?schedulerName.orValue('').startsWith('multicluster-dispatcher.dev/')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-pod-status
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-pod-status
  validationActions: [Deny]
{{- end }}
