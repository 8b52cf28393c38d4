{{- /* The rights that `remotePods` adds. Tests hold them equal to those of dispatcher/app/permissions.py. */ -}}
{{- $name := include "dispatcher.virtualNodes" . -}}
{{- if $name -}}
{{- $account := dict "kind" "ServiceAccount" "name" (include "dispatcher.name" .) "namespace" .Release.Namespace -}}
# It owns the virtual Nodes, so Kubernetes deletes them when the rights go.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch, create, delete, patch]}
  - {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [{{ $name }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{{ toJson $account }}]
{{- $namespaces := list "kube-node-lease" }}
{{- if not ((include "dispatcher.given" . | fromYaml).remotePods | default dict).clientCaFile }}
  {{- $namespaces = append $namespaces "kube-system" }}
{{- end }}
{{- range $namespace := $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  labels: {{- include "dispatcher.labels" $ | nindent 4 }}
rules:
  {{- if eq $namespace "kube-node-lease" }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch]}
  {{- else }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  labels: {{- include "dispatcher.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{{ toJson $account }}]
{{- end }}
{{- end }}
