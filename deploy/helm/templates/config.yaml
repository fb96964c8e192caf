apiVersion: v1
kind: ConfigMap
metadata: {{- include "allot.metadata" . | nindent 2 }}
data:
  service.clusterId: {{ .Values.clusterId | quote }}
  {{- with .Values.queues }}
  queues.yaml: {{ kindIs "string" . | ternary . (toYaml .) | quote }}
  {{- end }}
  {{- range $key, $value := .Values.settings }}
  {{ $key | quote }}: {{ $value | quote }}
  {{- end }}
  # For the core, which reads it as a file.
  identities.yaml: |
    identities:
      - {name: shim, role: shim, rmID: {{ .Values.clusterId | quote }}, tokenFile: shim.token}
      - {name: reader, role: reader, tokenFile: reader.token}
      - {name: admin, role: admin, tokenFile: admin.token}
