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

{{- $kinds := (include "dispatcher.kinds" . | fromYaml).kinds }}
{{- $spared := list "kube-system" "kube-public" "kube-node-lease" $features.namespace .Release.Namespace | uniq }}
{{- $selector := deepCopy .Values.webhook.namespaceSelector }}
{{- $exclusion := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $spared }}
{{- $_ := set $selector "matchExpressions" (prepend ($selector.matchExpressions | default list) $exclusion) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  # Webhooks are called in the order of these names. Ours selects by the queue's label, so it must
  # follow any that adds the label: one that was skipped is not called in the second round.
  name: zz-{{ $name }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
  {{- if .Values.webhook.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  {{- $webhooks := list "jobs" "queue-changes" "workloads" "deployments" "cronjobs" }}
  {{- $editable := list }}
  {{- range $kinds }}{{ if .makesWorkload }}{{ $editable = append $editable . }}{{ end }}{{ end }}
  {{- if $editable }}{{ $webhooks = append $webhooks "edits" }}{{ end }}
  {{- range $webhook := ternary (append $webhooks "gated-pods") $webhooks $features.remotePods }}
  - name: {{ $webhook }}.multicluster-dispatcher.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    {{- if eq $webhook "gated-pods" }}
    failurePolicy: Ignore # a Pod that we miss still runs, and only lacks its logs on the manager
    timeoutSeconds: 5
    {{- else }}
    failurePolicy: Fail
    {{- end }}
    reinvocationPolicy: IfNeeded
    clientConfig:
      service: {namespace: {{ $.Release.Namespace | quote }}, name: {{ $name }}-webhook, path: /mutate}
      {{- with $authority }}
      caBundle: {{ . }}
      {{- end }}
    namespaceSelector: {{- toYaml $selector | nindent 6 }}
    {{- if eq $webhook "jobs" }}
    objectSelector: # only queued jobs wait for us
      matchExpressions: [{key: kueue.x-k8s.io/queue-name, operator: Exists}]
    rules:
      {{- range $kinds }}
      - {operations: {{ toJson .operations }}, apiGroups: [{{ quote .group }}], apiVersions: [{{ quote .version }}], resources: [{{ quote .resource }}]}
      {{- end }}
    {{- else if eq $webhook "queue-changes" }}
    objectSelector:
      matchExpressions: [{key: kueue.x-k8s.io/queue-name, operator: Exists}]
    matchConditions:
      - name: queue-changes
        expression: >-
          object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('')
          != oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('')
    rules:
      {{- range $kinds }}
      {{- if not (or (has "UPDATE" .operations) .makesWorkload) }}
      - {operations: [UPDATE], apiGroups: [{{ quote .group }}], apiVersions: [{{ quote .version }}], resources: [{{ quote .resource }}]}
      {{- end }}
      {{- end }}
    {{- else if eq $webhook "edits" }}
    objectSelector:
      matchExpressions: [{key: kueue.x-k8s.io/queue-name, operator: Exists}]
    matchConditions: # so that a status can be written and a job deleted while we are down
      - name: edited
        expression: >-
          object.?spec.orValue({}) != oldObject.?spec.orValue({})
          || object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})
          || object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({})
      - name: is-not-being-finalized # a client that replaces the object may spell its spec anew
        expression: >-
          !has(oldObject.metadata.deletionTimestamp)
          || object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([])
    rules:
      {{- range $editable }}
      - {operations: [UPDATE], apiGroups: [{{ quote .group }}], apiVersions: [{{ quote .version }}], resources: [{{ quote .resource }}]}
      {{- end }}
    {{- else if eq $webhook "gated-pods" }}
    matchConditions: # a StatefulSet's Pod gets the queue's label only after it is created
      - name: gated
        expression: >-
          object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'multicluster-dispatcher.dev/remote'
            || object.metadata.?labels[?'multicluster-dispatcher.dev/stand-in'].hasValue())
      - name: has-a-real-scheduler
        expression: "!object.spec.?schedulerName.orValue('').startsWith('multicluster-dispatcher.dev/')"
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    {{- else if eq $webhook "workloads" }}
    matchConditions:
      - name: queued
        expression: object.spec.?queueName.orValue('') != ''
      - name: stored # Kueue makes a dry run each time that it looks at a TrainJob
        expression: "!request.?dryRun.orValue(false)"
      - name: awaits-flavors # so that a Workload can finish and be deleted while we are down
        expression: >-
          request.operation == 'CREATE' || !object.?status.?admission.hasValue() && (
            object.spec.podSets != oldObject.spec.podSets
            || object.spec.?queueName.orValue('') != oldObject.spec.?queueName.orValue(''))
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [kueue.x-k8s.io], apiVersions: [v1beta2], resources: [workloads]}
    {{- else }}
    {{- $isCronJob := eq $webhook "cronjobs" }}
    {{- $template := printf "?spec.?%s.?metadata" (ternary "jobTemplate" "template" $isCronJob) }}
    matchConditions: # only one that we may refuse waits for us
      - name: queued
        expression: >-
          object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('') != ''
          || object.{{ $template }}.?labels[?'kueue.x-k8s.io/queue-name'].orValue('') != ''
      - name: gains-an-annotation-that-its-template-lacks
        expression: >-
          has(object.metadata.annotations) && object.metadata.annotations.exists(key,
            key.matches('(?i)multicluster-dispatcher[.]dev/')
            && object.{{ $template }}.?annotations[?key].orValue('') != object.metadata.annotations[key]
            && (request.operation == 'CREATE'
              || oldObject.metadata.?annotations[?key].orValue('') != object.metadata.annotations[key]
              || oldObject.{{ $template }}.?annotations[?key].orValue('') == object.metadata.annotations[key]))
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [{{ ternary "batch" "apps" $isCronJob }}], apiVersions: [v1], resources: [{{ $webhook }}]}
    {{- end }}
  {{- end }}
{{- end }}
