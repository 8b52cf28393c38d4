{{- $name := include "dispatcher.name" . -}}
{{- $features := include "dispatcher.features" . | fromYaml -}}
{{- if and .Values.webhookOnly (not $features.webhook) -}}
  {{- fail "webhookOnly needs the webhook, which webhook.enabled=false and Nominate mode turn off" -}}
{{- end -}}
{{- if and (not $features.elects) (gt (int .Values.replicas) 1) -}}
  {{- fail "without leader election every replica would dispatch; set replicas to 1" -}}
{{- end -}}
{{- if and $features.remotePods (not $features.mirrors) -}}
  {{- fail "remotePods needs mode Mirror" -}}
{{- end -}}
{{- $remotePods := (include "dispatcher.configuration" . | fromYaml).remotePods -}}
{{- $advertisesPod := and $features.remotePods (not $remotePods.advertiseAddress) -}}
{{- $kubeletSecret := and $features.remotePods .Values.kubeletEndpoint.tlsSecret -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if $features.elects }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    type: Recreate # no Lease keeps the new pod from working beside the old
    {{- end }}
  selector:
    matchLabels: {{- include "dispatcher.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "dispatcher.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ include "dispatcher.configuration" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: dispatcher
          image: {{ required "image is required: none is published, so build one from the Dockerfile and pass --set image=NAME:TAG" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - run
            - --config=/config/dispatcher.yaml
            - --log-level={{ .Values.logLevel }}
            {{- if .Values.webhookOnly }}
            - --webhook-only
            {{- end }}
            {{- if $advertisesPod }}
            - --advertise-address=$(POD_IP)
            {{- end }}
          {{- if or $advertisesPod .Values.plugins.pullSecret .Values.env }}
          env:
            {{- if $advertisesPod }}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- end }}
            {{- if .Values.plugins.pullSecret }}
            - {name: DOCKER_CONFIG, value: /plugin-pull-secret}
            {{- end }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- end }}
          ports:
            - {name: health, containerPort: 8081}
            {{- if .Values.metrics.enabled }}
            - {name: metrics, containerPort: 8080}
            {{- end }}
            {{- if $features.webhook }}
            - {name: webhook, containerPort: 9443}
            {{- end }}
            {{- if $features.remotePods }}
            - {name: kubelet, containerPort: 10250}
            {{- end }}
          {{- include "dispatcher.probes" . | nindent 10 }}
          {{- if $features.webhook }}
          lifecycle:
            # API servers go on calling the webhook until they learn that the pod is leaving.
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- include "dispatcher.hardening" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: plugin-cache, mountPath: /plugin-cache}
            {{- if .Values.plugins.pullSecret }}
            - {name: plugin-pull-secret, mountPath: /plugin-pull-secret, readOnly: true}
            {{- end }}
            {{- if $features.webhook }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- if $kubeletSecret }}
            - {name: kubelet-tls, mountPath: /kubelet-tls, readOnly: true}
            {{- end }}
            {{- if .Values.estimators.tls.clientSecret }}
            - {name: estimator-tls, mountPath: /estimator-tls, readOnly: true}
            {{- end }}
            {{- range $number, $configMap := .Values.plugins.configMaps }}
            - {name: plugins-{{ $number }}, mountPath: /plugins/{{ $configMap }}, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        # In memory, since a worker's client key passes through it.
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 64Mi}}
        # It outlives a container, so that a restart needs no registry.
        - {name: plugin-cache, emptyDir: {sizeLimit: 512Mi}}
        {{- with .Values.plugins.pullSecret }}
        - name: plugin-pull-secret
          secret: {secretName: {{ quote . }}, items: [{key: .dockerconfigjson, path: config.json}]}
        {{- end }}
        {{- if $features.webhook }}
        - {name: tls, secret: {secretName: {{ include "dispatcher.tlsSecret" . }}}}
        {{- end }}
        {{- with $kubeletSecret }}
        - {name: kubelet-tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.estimators.tls.clientSecret }}
        - {name: estimator-tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- range $number, $configMap := .Values.plugins.configMaps }}
        - {name: plugins-{{ $number }}, configMap: {name: {{ quote $configMap }}}}
        {{- end }}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "dispatcher.selector" . | nindent 14 }}
      {{- include "dispatcher.scheduling" . | nindent 6 }}
