{{- define "allot.name" -}}
{{- if contains "allot" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-allot{{ end -}}
{{- end }}

{{/* For what has no namespace. Neither part can hold a colon, so no two releases share it. */}}
{{- define "allot.clusterName" -}}
{{ printf "%s:%s" (include "allot.name" .) .Release.Namespace | quote }}
{{- end }}

{{- define "allot.secret" -}}
{{ .Values.existingSecret | default (include "allot.name" .) }}
{{- end }}

{{- define "allot.host" -}}
{{ include "allot.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "allot.configMaps" -}}
{{ prepend .Values.extraConfigMaps (include "allot.name" .) | join "," }}
{{- end }}

{{- define "allot.selector" -}}
app.kubernetes.io/name: allot
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "allot.labels" -}}
{{ include "allot.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "allot.metadata" -}}
name: {{ include "allot.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "allot.labels" . | nindent 2 }}
{{- end }}

{{/* Values may come as the text "false", which a template takes for true. */}}
{{- define "allot.on" -}}
{{- if eq (toString . | lower) "true" }}true{{ end -}}
{{- end }}

{{- define "allot.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The scheduler name of a Deployment of this chart, or nothing if there is no Deployment. */}}
{{- define "allot.schedulerOf" -}}
{{- range dig "spec" "template" "spec" "containers" list . }}
{{- range .args }}
{{- if hasPrefix "--scheduler-name=" . }}{{ trimPrefix "--scheduler-name=" . }}{{ end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Releases in two namespaces have two Leases, so under one name both would bind the same pods. */}}
{{- define "allot.schedulerName" -}}
{{- $taken := dict }}
{{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "" "").items }}
{{- if eq (dig "metadata" "labels" "app.kubernetes.io/name" "" .) "allot" }}
{{- range .subjects }}
{{- if and .namespace (ne .namespace $.Release.Namespace) }}
{{- $other := lookup "apps/v1" "Deployment" .namespace .name }}
{{- if dig "spec" "replicas" 0 $other }}
{{- $_ := set $taken (include "allot.schedulerOf" $other) .namespace }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- $own := lookup "apps/v1" "Deployment" .Release.Namespace (include "allot.name" .) }}
{{- $current := include "allot.schedulerOf" $own }}
{{- $second := printf "allot-%s" .Release.Namespace }}
{{- $default := or (eq $current $second) (hasKey $taken "allot") | ternary $second "allot" }}
{{- $name := .Values.schedulerName | default $default | toString }}
{{- with get $taken $name }}
{{- fail (printf "the release in the namespace %s has the schedulerName %s; give this one another" . $name) }}
{{- end }}
{{- $name }}
{{- end }}

{{/* Whether there is anything to store: rollouts, or the past use of queues. */}}
{{- define "allot.stores" -}}
{{- if or (include "allot.on" .Values.rollouts) (contains "share.halflife" (toYaml .Values.queues)) }}true{{ end }}
{{- end }}

{{/* Whether the chart makes a claim for the store: there is no other place for it. */}}
{{- define "allot.hasClaim" -}}
{{- $hasEtcd := regexMatch "(^| )--etcd[= ]" (join " " .Values.core.extraArgs) }}
{{- if not (or .Values.core.addresses .Values.core.dataVolume $hasEtcd) }}
{{- include "allot.stores" . }}
{{- end }}
{{- end }}
