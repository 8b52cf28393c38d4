{{/* The origin in force, as the dispatcher derives it. */}}
{{- define "dispatcher.origin" -}}
{{- $given := include "dispatcher.given" . | fromYaml -}}
{{- $controller := $given.controllerName | default "kueue.x-k8s.io/multikueue" -}}
{{- $derived := "multikueue" -}}
{{- if ne $controller "kueue.x-k8s.io/multikueue" -}}
  {{- $readable := regexReplaceAll "[^a-z0-9]+" (lower $controller) "-" | trunc 50 | trimAll "-" -}}
  {{- $derived = printf "%s-%s" $readable (sha256sum $controller | trunc 12) -}}
{{- end -}}
{{- $given.origin | default $derived -}}
{{- end }}

{{/* What the name of each virtual Node starts with. */}}
{{- define "dispatcher.nodePrefix" -}}
{{- regexReplaceAll "[^a-z0-9]+" (include "dispatcher.origin" . | lower) "-" }}-
{{- end }}

{{/*
The name of the roles and policies for virtual Nodes, or nothing if there are to be none. They
outlast `remotePods` while a Node has dispatched Pods, which cannot be unbound.
*/}}
{{- define "dispatcher.virtualNodes" -}}
{{- $name := printf "%svirtual-nodes" (include "dispatcher.nodePrefix" .) -}}
{{- $isNeeded := (include "dispatcher.features" . | fromYaml).remotePods -}}
{{- if and (not $isNeeded) (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" $name) -}}
  {{- $origin := include "dispatcher.origin" . -}}
  {{- range (lookup "v1" "Node" "" "").items -}}
    {{- $isOurs := eq $origin (dig "labels" "multicluster-dispatcher.dev/virtual-node" "" .metadata) -}}
    {{- if and $isOurs (has "multicluster-dispatcher.dev/in-use" (.metadata.finalizers | default list)) -}}
      {{- $isNeeded = true -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if $isNeeded }}{{ $name }}{{ end -}}
{{- end }}
