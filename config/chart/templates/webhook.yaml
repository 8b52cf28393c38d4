{{- $features := include "dispatcher.features" . | fromYaml -}}
{{- if $features.webhook -}}
{{- $name := include "dispatcher.name" . -}}
{{- $authority := "" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
spec:
  selector: {{- include "dispatcher.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}

{{- if not .Values.webhook.certManager.enabled }}
{{- $secret := include "dispatcher.tlsSecret" . }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $secret).data }}
{{- if not $data }}
  {{- $ca := genCA (printf "%s-ca" $name) 3650 }}
  {{- $leaf := genSignedCert $name nil (list (printf "%s-webhook.%s.svc" $name .Release.Namespace)) 3650 $ca }}
  {{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end }}
{{- $authority = get $data "ca.crt" | required (printf "Secret %s has no ca.crt; delete it to get a new certificate" $secret) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}

{{- $rules := dict }}
{{- range (include "dispatcher.kinds" . | fromYaml).kinds }}
  {{- $rule := dict "operations" .operations "apiGroups" (list .group) "apiVersions" (list .version) "resources" (list .resource) }}
  {{- $_ := set $rules .webhook (append (get $rules .webhook | default list) $rule) }}
{{- end }}
{{- $spared := list "kube-system" "kube-public" "kube-node-lease" $features.namespace .Release.Namespace | uniq }}
{{- $selector := deepCopy .Values.webhook.namespaceSelector }}
{{- $exclusion := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $spared }}
{{- $_ := set $selector "matchExpressions" (prepend ($selector.matchExpressions | default list) $exclusion) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
  {{- if .Values.webhook.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  {{- range $webhook, $itsRules := $rules }}
  - name: {{ $webhook }}.multicluster-dispatcher.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded # Kueue's own webhook may add the queue's label after us
    clientConfig:
      service: {namespace: {{ $.Release.Namespace | quote }}, name: {{ $name }}-webhook, path: /mutate}
      {{- with $authority }}
      caBundle: {{ . }}
      {{- end }}
    namespaceSelector: {{- toYaml $selector | nindent 6 }}
    {{- if eq $webhook "pods" }}
    objectSelector: # only queued Pods wait for us
      matchExpressions: [{key: kueue.x-k8s.io/queue-name, operator: Exists}]
    {{- end }}
    rules: {{- toYaml $itsRules | nindent 6 }}
  {{- end }}
{{- end }}
