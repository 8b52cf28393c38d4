{{- define "dispatcher.name" -}}
{{- $name := printf "%s-%s" .Chart.Name .Release.Name -}}
{{- if hasPrefix .Chart.Name .Release.Name }}{{ $name = .Release.Name }}{{ end -}}
{{- /* A Service's name may have 63 characters, with its suffix. */ -}}
{{- if gt (len $name) 55 -}}
{{- $name = printf "%s-%s" (trunc 46 $name) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "dispatcher.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "dispatcher.labels" -}}
{{ include "dispatcher.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* As the API server knows the dispatcher. */}}
{{- define "dispatcher.user" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "dispatcher.name" . }}
{{- end }}

{{/* cert-manager's Secret has another name than the chart's, so that a switch is safe. */}}
{{- define "dispatcher.tlsSecret" -}}
{{ include "dispatcher.name" . }}-{{ ternary "issued-tls" "tls" .Values.webhook.certManager.enabled }}
{{- end }}
