{{/*
Checks settings against settings.schema.json, which `dispatcher config schema` prints. Helm's own
check of values cannot look inside `configFile`, since that is text.
*/}}

{{/* Fails, with a line for each mistake, unless `document` is valid. `source` names it. */}}
{{- define "dispatcher.validate" -}}
{{- $schema := .root.Files.Get "settings.schema.json" | mustFromJson -}}
{{- /* As JSON, all numbers have one type, whether they came from a file or from --set. */ -}}
{{- $check := dict "defs" (get $schema "$defs") "schema" $schema "value" (mustToJson .document | mustFromJson) "path" "" -}}
{{- with include "dispatcher.problems" $check -}}
  {{- fail (printf "%s is not valid:%s" $.source (replace "\n." "\n" . | replace "\n" "\n  ")) -}}
{{- end -}}
{{- end }}

{{/*
What is wrong with `value` under `schema`, as lines of ".PATH: CAUSE". It knows only the keywords
that the settings' schema uses. It never quotes a value, because any may be secret.
*/}}
{{- define "dispatcher.problems" -}}
{{- $schema := .schema -}}
{{- $value := .value -}}
{{- with include "dispatcher.ownProblem" . -}}
  {{- printf "\n%s: %s" $.path ($schema.errorMessage | default .) -}}
{{- else -}}
  {{- if kindIs "map" $value -}}
    {{- include "dispatcher.problemsOfKeys" . -}}
  {{- else if and (kindIs "slice" $value) (hasKey $schema "items") -}}
    {{- range $index, $item := $value -}}
      {{- include "dispatcher.problems" (dict "defs" $.defs "schema" $schema.items "value" $item "path" (printf "%s[%d]" $.path $index)) -}}
    {{- end -}}
  {{- end -}}
  {{- $others := $schema.allOf | default list -}}
  {{- with get $schema "$ref" }}{{ $others = append $others (get $.defs (base .)) }}{{ end -}}
  {{- with get $schema "if" -}}
    {{- $holds := not (include "dispatcher.problems" (set (omit $) "schema" .)) -}}
    {{- $others = append $others (get $schema (ternary "then" "else" $holds) | default dict) -}}
  {{- end -}}
  {{- range $others }}{{ include "dispatcher.problems" (set (omit $) "schema" .) }}{{ end -}}
  {{- if $schema.anyOf }}{{ include "dispatcher.problemsOfChoices" . }}{{ end -}}
{{- end -}}
{{- end }}

{{/* The cause, if the value itself is wrong, whatever is inside it. */}}
{{- define "dispatcher.ownProblem" -}}
{{- $schema := .schema -}}
{{- $value := .value -}}
{{- $type := get (dict "map" "object" "slice" "array" "string" "string" "bool" "boolean" "float64" "number" "invalid" "null") (kindOf $value) -}}
{{- $isNumber := eq $type "number" -}}
{{- $isInteger := and $isNumber (eq (floor $value) $value) -}}
{{- $types := toStrings $schema.type -}}
{{- $choices := hasKey $schema "const" | ternary (list $schema.const) $schema.enum -}}
{{- if and $choices (not (has $value $choices)) -}}
  must be one of {{ join ", " $choices }}
{{- else if and $types (not (or (has $type $types) (and $isInteger (has "integer" $types)))) -}}
  must be {{ get (dict "object" "a mapping of keys to values" "array" "a list" "string" "text; put it in quotes" "boolean" "true or false" "integer" "a whole number" "number" "a number" "null" "empty") (first $types) }}
{{- else if eq $type "string" -}}
  {{- if lt (len $value) (int $schema.minLength) -}}
    must not be empty
  {{- else if and $schema.pattern (not (mustRegexMatch $schema.pattern $value)) -}}
    must {{ has "integer" $types | ternary "be a whole number" (print "match " $schema.pattern) }}
  {{- end -}}
{{- else if $isNumber -}}
  {{- if and (hasKey $schema "minimum") (lt $value $schema.minimum) -}}
    must be at least {{ toJson $schema.minimum }}
  {{- else if and (hasKey $schema "maximum") (gt $value $schema.maximum) -}}
    must be at most {{ toJson $schema.maximum }}
  {{- else if and (hasKey $schema "exclusiveMaximum") (ge $value $schema.exclusiveMaximum) -}}
    must be less than {{ toJson $schema.exclusiveMaximum }}
  {{- end -}}
{{- else if and (eq $type "object") $schema.maxProperties (gt (len $value) (int $schema.maxProperties)) -}}
  may have at most {{ $schema.maxProperties }} keys
{{- end -}}
{{- end }}

{{- define "dispatcher.problemsOfKeys" -}}
{{- $known := .schema.properties | default dict -}}
{{- $others := .schema.additionalProperties -}}
{{- range $key, $value := .value -}}
  {{- $path := printf "%s.%s" $.path (trunc 100 $key | quote | trimAll `"`) -}}
  {{- $inner := dict "defs" $.defs "value" $value "path" $path -}}
  {{- range $pattern, $isAllowed := $.schema.patternProperties -}}
    {{- if and (not $isAllowed) (mustRegexMatch $pattern $key) }}{{ printf "\n%s: is not allowed" $path }}{{ end -}}
  {{- end -}}
  {{- if hasKey $known $key -}}
    {{- include "dispatcher.problems" (set $inner "schema" (get $known $key)) -}}
  {{- else if kindIs "map" $others -}}
    {{- include "dispatcher.problems" (set $inner "schema" $others) -}}
  {{- else if deepEqual $others false -}}
    {{- printf "\n%s: unknown key; use one of %s" $path (keys $known | sortAlpha | join ", ") -}}
  {{- end -}}
{{- end -}}
{{- range .schema.required -}}
  {{- if not (hasKey $.value .) }}{{ printf "\n%s.%s: is required" $.path . }}{{ end -}}
{{- end -}}
{{- end }}

{{/* If no choice fits, it tells of the first, or for a mapping, of the one that is a section. */}}
{{- define "dispatcher.problemsOfChoices" -}}
{{- $fits := false -}}
{{- $told := "" -}}
{{- range .schema.anyOf -}}
  {{- if not $fits -}}
    {{- $problems := include "dispatcher.problems" (set (omit $) "schema" .) -}}
    {{- $fits = not $problems -}}
    {{- if or (not $told) (and (kindIs "map" $.value) (hasKey . "$ref")) }}{{ $told = $problems }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- if not $fits }}{{ $told }}{{ end -}}
{{- end }}
