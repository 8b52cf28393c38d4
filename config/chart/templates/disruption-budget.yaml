{{- if .Values.podDisruptionBudget.enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "dispatcher.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "dispatcher.selector" . | nindent 6 }}
{{- end }}
