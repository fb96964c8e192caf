{{- if and .Values.core.addresses (not .Values.existingSecret) }}
{{- fail "core.addresses needs existingSecret, with the ca.crt and shim.token of those servers" }}
{{- end }}
{{- if not .Values.existingSecret }}
apiVersion: v1
kind: Secret
metadata: {{- include "allot.metadata" . | nindent 2 }}
data:
  {{- with (lookup "v1" "Secret" .Release.Namespace (include "allot.name" .)).data }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- $ca := genCA "allot" 3650 }}
  {{- $host := include "allot.host" . }}
  {{- $cert := genSignedCert "allot" (list "127.0.0.1") (list "localhost" $host) 3650 $ca }}
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $cert.Cert }}
  tls.key: {{ b64enc $cert.Key }}
  {{- range list "shim" "reader" "admin" }}
  {{ . }}.token: {{ randAlphaNum 40 | b64enc }}
  {{- end }}
  {{- end }}
{{- end }}
