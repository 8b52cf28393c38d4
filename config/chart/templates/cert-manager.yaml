{{- $features := include "dispatcher.features" . | fromYaml -}}
{{- if and $features.webhook .Values.webhook.certManager.enabled -}}
{{- $name := include "dispatcher.name" . -}}
{{- $issuer := .Values.webhook.certManager.issuerRef -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
spec:
  secretName: {{ include "dispatcher.tlsSecret" . }}
  dnsNames: [{{ $name }}-webhook.{{ .Release.Namespace }}.svc]
  issuerRef: {{- $issuer | default (dict "name" (printf "%s-ca" $name)) | toYaml | nindent 4 }}
{{- if not $issuer }}
---
# An authority that outlasts the certificate, so that a renewal needs no change of caBundle.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: {{ $name }}
  duration: 87600h
  secretName: {{ $name }}-ca
  issuerRef: {name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-self-signed
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
