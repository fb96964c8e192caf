apiVersion: v1
kind: Service
metadata: {{- include "allot.metadata" . | nindent 2 }}
spec:
  selector: {{- include "allot.selector" . | nindent 4 }}
  ports:
    - {name: shim-http, port: 9082, targetPort: shim-http}
    {{- if not .Values.core.addresses }}
    - {name: core-https, port: 9080, targetPort: core-https}
    {{- end }}
{{- if include "allot.on" .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "allot.metadata" . | nindent 2 }}
    {{- range $key, $value := .Values.serviceMonitor.labels }}
    {{ $key | quote }}: {{ $value | quote }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "allot.selector" . | nindent 6 }}
  endpoints:
    - port: shim-http
      interval: {{ .Values.serviceMonitor.interval }}
    {{- if not .Values.core.addresses }}
    - port: core-https
      interval: {{ .Values.serviceMonitor.interval }}
      scheme: https
      authorization:
        credentials: {name: {{ include "allot.secret" . }}, key: reader.token}
      tlsConfig:
        serverName: {{ include "allot.host" . }}
        ca:
          secret: {name: {{ include "allot.secret" . }}, key: ca.crt}
    {{- end }}
{{- end }}
