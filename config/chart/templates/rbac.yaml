{{- /* Tests hold these rules equal to those of dispatcher/app/permissions.py, feature by feature. */ -}}
{{- $name := include "dispatcher.name" . -}}
{{- $features := include "dispatcher.features" . | fromYaml -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads, admissionchecks, multikueueconfigs, multikueueclusters, resourceflavors]
    verbs: [get, list, watch]
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads/status, admissionchecks/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  {{- if $features.mirrors }}
  - {apiGroups: [kueue.x-k8s.io], resources: [multikueueclusters, multikueueclusters/status], verbs: [patch]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list]}
  {{- end }}
  {{- if or $features.webhook $features.automatesQuota $features.namespaces }}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues, clusterqueues], verbs: [get, list, watch]}
  {{- else if $features.mirrors }}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues, clusterqueues], verbs: [get]}
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues], verbs: [list, watch]}
  {{- end }}
  {{- if $features.automatesQuota }}
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues, clusterqueues/status], verbs: [patch]}
  {{- end }}
  {{- if $features.configMaps }}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  {{- end }}
  {{- if $features.secrets }}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  {{- end }}
  {{- if $features.serviceAccounts }}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get, list, watch]}
  {{- end }}
  {{- if $features.dra }}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [get, list, watch]}
  {{- end }}
  {{- $makesWorkloads := false }}
  {{- range (include "dispatcher.kinds" . | fromYaml).kinds }}
  - {apiGroups: [{{ quote .group }}], resources: [{{ quote .resource }}], verbs: [get, list, watch]}
  {{- if and $features.mirrors .reportsStatus }}
  - {apiGroups: [{{ quote .group }}], resources: ["{{ .resource }}/status"], verbs: [patch]}
  {{- end }}
  {{- if and $features.mirrors .autoscales }}
  - {apiGroups: [{{ quote .group }}], resources: [{{ quote .resource }}], verbs: [patch]}
  {{- end }}
  {{- if and $features.mirrors .showsReadiness }}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  {{- end }}
  {{- if and $features.mirrors .makesWorkload }}
  {{- $makesWorkloads = true }}
  - {apiGroups: [{{ quote .group }}], resources: [{{ quote .resource }}], verbs: [patch]}
  - {apiGroups: [{{ quote .group }}], resources: ["{{ .resource }}/finalizers"], verbs: [update]}
  {{- end }}
  {{- end }}
  {{- if $makesWorkloads }}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [create, delete, patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues, clusterqueues, workloadpriorityclasses], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- $namespaces := list $features.namespace -}}
{{- if $features.elects }}{{ $namespaces = append $namespaces $features.leaseNamespace }}{{ end -}}
{{- if $features.estimators }}{{ $namespaces = append $namespaces $features.estimatorNamespace }}{{ end -}}
{{- range uniq $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote . }}
  labels: {{- include "dispatcher.labels" $ | nindent 4 }}
rules:
  {{- if eq . $features.namespace }}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  {{- if $features.mirrors }}
  - {apiGroups: [""], resources: [secrets], verbs: [patch]}
  {{- end }}
  {{- if $features.clusterProfiles }}
  - {apiGroups: [multicluster.x-k8s.io], resources: [clusterprofiles], verbs: [get, list, watch]}
  {{- end }}
  {{- end }}
  {{- if and $features.elects (eq . $features.leaseNamespace) }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update]}
  {{- end }}
  {{- if and $features.estimators (eq . $features.estimatorNamespace) }}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote . }}
  labels: {{- include "dispatcher.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
