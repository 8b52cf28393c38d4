{{- $name := include "dispatcher.name" . -}}
{{- $monitor := .Values.metrics.serviceMonitor -}}
{{- if and $monitor.enabled (not .Values.metrics.enabled) -}}
  {{- fail "metrics.serviceMonitor.enabled needs metrics.enabled" -}}
{{- end -}}
{{- if .Values.metrics.enabled -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None # each replica has its own figures
  publishNotReadyAddresses: true
  selector: {{- include "dispatcher.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- end }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "dispatcher.labels" . | fromYaml) $monitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "dispatcher.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - {port: metrics, path: /metrics, interval: {{ quote $monitor.interval }}}
{{- end }}
