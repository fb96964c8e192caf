{{- define "allot.name" -}}
{{- if contains "allot" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-allot{{ end -}}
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
