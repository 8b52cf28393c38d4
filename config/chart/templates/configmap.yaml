apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "dispatcher.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
data:
  dispatcher.yaml: |
    {{- include "dispatcher.configuration" . | nindent 4 }}
