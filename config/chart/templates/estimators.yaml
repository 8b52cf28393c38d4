{{- /* They go where the dispatcher's own configuration looks for them. */ -}}
{{- $features := include "dispatcher.features" . | fromYaml -}}
{{- $settings := (include "dispatcher.given" . | fromYaml).estimator | default dict -}}
{{- $values := .Values.estimators -}}
{{- $port := $settings.port | default 10352 | int -}}
{{- if and $values.clusters (ne $features.estimatorTls (not (empty $values.tls.serverSecret))) -}}
  {{- fail "estimators.tls.serverSecret and estimators.tls.clientSecret (or TLS in config.estimator) go together: both ends use TLS, or neither" -}}
{{- end -}}
{{- $seen := list -}}
{{- range $values.clusters }}
{{- $name := printf "%s-%s" ($settings.servicePrefix | default "karmada-scheduler-estimator") .name -}}
{{- if not (regexMatch "^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$" $name) -}}
  {{- fail (printf "%s cannot be a Service's name, which starts with a letter, has no dot and at most 63 characters; change config.estimator.servicePrefix or the cluster's name" $name) -}}
{{- end -}}
{{- if has .name $seen }}{{ fail (printf "estimators.clusters has %s more than once" .name) }}{{ end -}}
{{- $seen = append $seen .name -}}
{{- /* With a name of their own, its pods are not among those that the dispatcher's objects select. */ -}}
{{- $selector := dict "app.kubernetes.io/name" (printf "%s-estimator" $.Chart.Name) "app.kubernetes.io/instance" $.Release.Name "multicluster-dispatcher.dev/estimator-of" .name -}}
{{- $labels := merge (dict) $selector (include "dispatcher.labels" $ | fromYaml) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote $features.estimatorNamespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: grpc, port: {{ $port }}, targetPort: grpc}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote $features.estimatorNamespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (dict) $labels $.Values.podLabels | toYaml | nindent 8 }}
      {{- with $.Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false # it talks to its worker alone
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: estimator
          image: {{ quote $.Values.image }}
          imagePullPolicy: {{ $.Values.imagePullPolicy }}
          args:
            - estimator
            - --cluster-name={{ .name }}
            - --kubeconfig=/worker/kubeconfig
            - --server-port=10352
            - --health-probe-bind-address=:10351
            - --log-level={{ $.Values.logLevel }}
            {{- if $values.tls.serverSecret }}
            - --grpc-auth-cert-file=/tls/tls.crt
            - --grpc-auth-key-file=/tls/tls.key
            {{- if $settings.certFile }}
            - --grpc-client-ca-file=/tls/ca.crt
            {{- end }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 10352}
            - {name: health, containerPort: 10351}
          {{- include "dispatcher.probes" $ | nindent 10 }}
          resources: {{- toYaml $values.resources | nindent 12 }}
          {{- include "dispatcher.hardening" $ | nindent 10 }}
          volumeMounts:
            - {name: worker, mountPath: /worker, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $values.tls.serverSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: worker, secret: {secretName: {{ .kubeconfigSecret | default (printf "%s-kubeconfig" .name) | quote }}}}
        # In memory, since the worker's client key passes through it.
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        {{- with $values.tls.serverSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
      {{- include "dispatcher.scheduling" $ | nindent 6 }}
{{- end }}
