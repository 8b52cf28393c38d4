{{/* What the user has set: `configFile`, with `config` over it. */}}
{{- define "dispatcher.given" -}}
{{- $file := dict -}}
{{- with trimPrefix "\ufeff" .Values.configFile -}}
  {{- if regexMatch `(?ms)^[^#\s-].*^---.*^[^#\s-]` . -}}
    {{- fail "configFile has several documents; give one DispatcherConfiguration" -}}
  {{- end -}}
  {{- $file = fromYaml . -}}
  {{- with $file.Error }}{{ fail (printf "configFile is not a YAML mapping: %s" .) }}{{ end -}}
  {{- if ne (toString $file.kind) "DispatcherConfiguration" -}}
    {{- fail "configFile must have kind: DispatcherConfiguration" -}}
  {{- end -}}
{{- end -}}
{{- mergeOverwrite $file (deepCopy .Values.config) | toYaml -}}
{{- end }}

{{/* The entries of `kinds` that are in use, as `kinds`. */}}
{{- define "dispatcher.kinds" -}}
{{- $adapters := (include "dispatcher.given" . | fromYaml).adapters | default dict -}}
{{- $isChosen := kindIs "slice" $adapters.enabled -}}
{{- $wanted := list -}}
{{- range $adapters.enabled }}{{ $wanted = append $wanted (eq . "deployment" | ternary "pod" .) }}{{ end -}}
{{- range $adapters.custom }}{{ $wanted = append $wanted .name }}{{ end -}}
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
clusterProfiles: {{ not (empty ($given.clusterProfile | default dict).accessProviders) }}
configMaps: {{ and $mirrors (ne ($dependencies.configMaps | default "OptIn") "Never") }}
secrets: {{ and $mirrors (ne ($dependencies.secrets | default "Never") "Never") }}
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
{{- $_ := set $file "apiVersion" "multicluster-dispatcher.dev/v1alpha1" -}}
{{- $_ = set $file "kind" "DispatcherConfiguration" -}}
{{- $_ = set $file "adapters" (set ($file.adapters | default dict) "enabled" $enabled) -}}
{{- $_ = set $file "health" (dict "healthProbeBindAddress" ":8081") -}}
{{- $_ = set $file "metrics" (dict "bindAddress" (ternary ":8080" "0" .Values.metrics.enabled)) -}}
{{- $_ = set $file "webhook" (dict "bindAddress" (ternary ":9443" "0" $features.webhook) "certDir" "/tls") -}}
{{- toYaml $file -}}
{{- end }}
