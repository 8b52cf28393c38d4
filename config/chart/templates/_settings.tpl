{{/* `configFile`, checked, as a DispatcherConfiguration. */}}
{{- define "dispatcher.file" -}}
{{- $text := trimPrefix "\ufeff" (.Values.configFile | default "") -}}
{{- if regexMatch `(?ms)^[^#\s-].*^---.*^[^#\s-]` $text -}}
  {{- fail "configFile has several documents; make them one with `dispatcher config check --config FILE`" -}}
{{- end -}}
{{- with $file := fromYaml $text -}}
  {{- with .Error }}{{ fail (printf "configFile is not a YAML mapping; give a file with --set-file: %s" .) }}{{ end -}}
  {{- include "dispatcher.validate" (dict "root" $ "source" "configFile" "document" .) -}}
  {{- if eq .kind "Configuration" -}}
    {{- fail "configFile is Kueue's; convert it with `dispatcher config check --config FILE`" -}}
  {{- else if eq .kind "KubeSchedulerConfiguration" -}}
    {{- if kindIs "slice" .profiles -}}
      {{- range .profiles }}{{ if kindIs "map" . }}{{ $_ := unset . "percentageOfNodesToScore" }}{{ end }}{{ end -}}
    {{- end -}}
    {{- $file = dict "placement" (dict "profiles" .profiles) | merge (include "dispatcher.header" $ | fromYaml) -}}
    {{- include "dispatcher.validate" (dict "root" $ "source" "configFile" "document" $file) -}}
  {{- end -}}
  {{- toYaml $file -}}
{{- end -}}
{{- end }}

{{- define "dispatcher.header" -}}
apiVersion: multicluster-dispatcher.dev/v1alpha1
kind: DispatcherConfiguration
{{- end }}

{{/* `config`, checked, as a DispatcherConfiguration. */}}
{{- define "dispatcher.config" -}}
{{- $config := merge (omit (.Values.config | default dict) "apiVersion" "kind") (include "dispatcher.header" . | fromYaml) -}}
{{- range pick $config "health" "metrics" "webhook" | keys -}}
  {{- fail (printf "config.%s cannot be set, because the chart sets it" .) -}}
{{- end -}}
{{- include "dispatcher.validate" (dict "root" . "source" "config" "document" $config) -}}
{{- toYaml $config -}}
{{- end }}

{{/* What the user has set: `configFile`, with `config` over it, and what `estimators` implies. */}}
{{- define "dispatcher.given" -}}
{{- /* Most templates ask, and any may be the first, so the result is kept in their context. */ -}}
{{- if not .checkedSettings -}}
  {{- $_ := mergeOverwrite (include "dispatcher.file" . | fromYaml) (include "dispatcher.config" . | fromYaml) | set . "checkedSettings" -}}
{{- end -}}
{{- $given := deepCopy .checkedSettings -}}
{{- $implied := dict -}}
{{- if .Values.estimators.clusters -}}
  {{- /* A pod mounts only its own namespace's Secrets, and the workers' kubeconfigs are there. */ -}}
  {{- $implied = dict "enabled" true "serviceNamespace" ($given.namespace | default "kueue-system") -}}
{{- end -}}
{{- if .Values.estimators.tls.clientSecret -}}
  {{- $implied = merge $implied (dict "caFile" "/estimator-tls/ca.crt" "certFile" "/estimator-tls/tls.crt" "keyFile" "/estimator-tls/tls.key") -}}
{{- end -}}
{{- range $key, $value := $implied -}}
  {{- $estimator := $given.estimator | default dict -}}
  {{- if kindIs "invalid" (index $estimator $key) -}}
    {{- $_ := set $given "estimator" (set $estimator $key $value) -}}
  {{- end -}}
{{- end -}}
{{- toYaml $given -}}
{{- end }}

{{/* The entry of `kinds` for one of `adapters.custom`, from the keys that it gives or `use`s. */}}
{{- define "dispatcher.customKind" -}}
{{- $entry := deepCopy (get (.root.Files.Get "shipped-adapters.yaml" | fromYaml) (toString .entry.use) | default dict) -}}
{{- range $key, $value := .entry }}{{ $_ := set $entry $key $value }}{{ end -}}
{{- if not $entry.name -}}
  {{- fail (printf "the chart does not know the adapter in `use: %v`; correct it, or give that entry its name and add the output of `dispatcher adapters -o helm-values` to the values" $entry.use) -}}
{{- end -}}
{{- $parts := splitn "." 3 $entry.name -}}
adapter: {{ quote $entry.name }}
group: {{ $parts._2 | default "" | quote }}
version: {{ $parts._1 | default "" | quote }}
resource: {{ $entry.plural | default "" | quote }}
reportsStatus: {{ ne (toJson $entry.copyStatus) "[]" }}
operations: [CREATE]
makesWorkload: {{ not (empty $entry.podSets) }}
declarative: true
{{- end }}

{{/* The entries of `kinds` that are in use, and those that `adapters.custom` implies, as `kinds`. */}}
{{- define "dispatcher.kinds" -}}
{{- $adapters := (include "dispatcher.given" . | fromYaml).adapters | default dict -}}
{{- $isChosen := kindIs "slice" $adapters.enabled -}}
{{- $wanted := list -}}
{{- range $adapters.enabled }}{{ $wanted = append $wanted (eq . "deployment" | ternary "pod" .) }}{{ end -}}
{{- $custom := list -}}
{{- range $adapters.custom -}}
  {{- $kind := include "dispatcher.customKind" (dict "root" $ "entry" .) | fromYaml -}}
  {{- $custom = append $custom $kind -}}
  {{- $wanted = append $wanted $kind.adapter -}}
{{- end -}}
{{- $kinds := list -}}
{{- $known := list -}}
{{- range .Values.kinds -}}
  {{- $known = append $known .adapter -}}
  {{- if or (has .adapter $wanted) (not (or $isChosen .declarative)) -}}
    {{- $kinds = append $kinds . -}}
  {{- else if .declarative -}}
    {{- fail (printf "kinds has %s, but adapters.custom does not; add its entry to config or configFile" .adapter) -}}
  {{- end -}}
{{- end -}}
{{- range $custom -}}
  {{- if and .resource (not (has .adapter $known)) -}}
    {{- $kinds = append $kinds . -}}
    {{- $known = append $known .adapter -}}
  {{- end -}}
{{- end -}}
{{- range $wanted -}}
  {{- if not (has . $known) -}}
    {{- fail (printf "adapter %s is not in kinds; correct its name, or add the output of `dispatcher adapters -o helm-values` to the values" .) -}}
  {{- end -}}
{{- end -}}
{{- dict "kinds" $kinds | toYaml -}}
{{- end }}

{{/* The settings that objects of the chart depend on, with the dispatcher's defaults. */}}
{{- define "dispatcher.features" -}}
{{- $given := include "dispatcher.given" . | fromYaml -}}
{{- $election := $given.leaderElection | default dict -}}
{{- $dependencies := $given.dependencies | default dict -}}
{{- $estimator := $given.estimator | default dict -}}
{{- $mirrors := ne ($given.mode | default "Mirror") "Nominate" -}}
{{- $namespace := $given.namespace | default "kueue-system" -}}
{{- /* The dispatcher reads each of these as a boolean, quoted or not. */ -}}
{{- $yes := list "true" "t" "yes" "y" "on" "1" -}}
{{- $no := list "false" "f" "no" "n" "off" "0" -}}
mirrors: {{ $mirrors }}
namespace: {{ $namespace | quote }}
webhook: {{ and $mirrors .Values.webhook.enabled }}
elects: {{ not (has (toString $election.leaderElect | lower) $no) }}
leaseNamespace: {{ $election.resourceNamespace | default $namespace | quote }}
dra: {{ has (toString ($given.placement | default dict).dra | lower) $yes }}
estimators: {{ has (toString $estimator.enabled | lower) $yes }}
estimatorNamespace: {{ $estimator.serviceNamespace | default "karmada-system" | quote }}
estimatorTls: {{ or (not (empty $estimator.caFile)) (has (toString $estimator.insecureSkipVerify | lower) $yes) }}
automatesQuota: {{ and $mirrors (has (toString $given.quotaAutomation | lower) $yes) }}
clusterProfiles: {{ not (empty ($given.clusterProfile | default dict).accessProviders) }}
configMaps: {{ and $mirrors (ne ($dependencies.configMaps | default "OptIn") "Never") }}
secrets: {{ and $mirrors (ne ($dependencies.secrets | default "Never") "Never") }}
namespaces: {{ and $mirrors (ne ($dependencies.namespaces | default "Never") "Never") }}
serviceAccounts: {{ and $mirrors (ne ($dependencies.serviceAccounts | default "Never") "Never") }}
remotePods: {{ has (toString ($given.remotePods | default dict).enabled | lower) $yes }}
{{- end }}

{{/*
The dispatcher's configuration file. It names its adapters, so that one which the image has and
`kinds` lacks does not start without permissions.
*/}}
{{- define "dispatcher.configuration" -}}
{{- $features := include "dispatcher.features" . | fromYaml -}}
{{- $file := include "dispatcher.given" . | fromYaml -}}
{{- $enabled := list -}}
{{- range (include "dispatcher.kinds" . | fromYaml).kinds -}}
  {{- if not .declarative }}{{ $enabled = append $enabled .adapter }}{{ end -}}
{{- end -}}
{{- $_ := set $file "adapters" (set ($file.adapters | default dict) "enabled" $enabled) -}}
{{- $_ = set $file "health" (dict "healthProbeBindAddress" ":8081") -}}
{{- $_ = set $file "metrics" (dict "bindAddress" (ternary ":8080" "0" .Values.metrics.enabled)) -}}
{{- $_ = set $file "webhook" (dict "bindAddress" (ternary ":9443" "0" $features.webhook) "certDir" "/tls") -}}
{{- $placement := $file.placement | default dict -}}
{{- $_ = set $file "placement" (set $placement "pluginCacheDir" ($placement.pluginCacheDir | default "/plugin-cache")) -}}
{{- if $features.remotePods -}}
  {{- $_ = set $file.remotePods "bindAddress" ":10250" -}}
  {{- with .Values.kubeletEndpoint.clusterIP }}{{ $_ = set $file.remotePods "advertiseAddress" . }}{{ end -}}
  {{- if .Values.kubeletEndpoint.tlsSecret }}{{ $_ = set $file.remotePods "certDir" "/kubelet-tls" }}{{ end -}}
{{- end -}}
{{- toYaml $file -}}
{{- end }}
