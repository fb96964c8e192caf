{{- if include "allot.hasClaim" . }}
{{- $claim := .Values.core.claim | default dict }}
{{- $existing := lookup "v1" "PersistentVolumeClaim" .Release.Namespace (include "allot.name" .) }}
{{- $isRunning := lookup "apps/v1" "Deployment" .Release.Namespace (include "allot.name" .) }}
{{- if and $isRunning (not $existing) (not $claim.storageClass) }}
{{- /* The old pod stops first, so a claim that never binds would leave no scheduler. */}}
{{- $hasDefault := false }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- $mark := dig "metadata" "annotations" "storageclass.kubernetes.io/is-default-class" "" . }}
{{- $hasDefault = or $hasDefault (eq $mark "true") }}
{{- end }}
{{- if not $hasDefault }}
{{- fail "rollouts and share.halflife need a durable store, and the cluster has no default StorageClass; set core.claim.storageClass or core.dataVolume" }}
{{- end }}
{{- end }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "allot.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $claim.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $claim.size | default "1Gi" | quote }}}
{{- end }}
