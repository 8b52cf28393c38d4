{{- /* What `status`, `explain`, `dashboard` and `logs` read, beyond Kubernetes' own `view` role. */ -}}
{{- $name := include "dispatcher.name" . -}}
{{- if .Values.jobOwners.enabled -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-job-owner
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads, localqueues], verbs: [get, list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [get, list, watch]}
  {{- range (include "dispatcher.kinds" . | fromYaml).kinds }}
  - {apiGroups: [{{ quote .group }}], resources: [{{ quote .resource }}], verbs: [get, list, watch]}
  {{- end }}
{{- with .Values.jobOwners.groups }}
---
# No RoleBinding can grant a cluster-scoped kind. An AdmissionCheck tells whether the dispatcher runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-check-viewer
  labels: {{- include "dispatcher.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [kueue.x-k8s.io], resources: [admissionchecks], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-check-viewer
  labels: {{- include "dispatcher.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-check-viewer}
subjects:
  {{- range . }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
{{- end }}
{{- end }}
