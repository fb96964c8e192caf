{{- $name := include "allot.name" . }}
{{- $secret := include "allot.secret" . }}
{{- if and .Values.core.dataVolume (gt (int .Values.replicas) 1) }}
{{- fail "core.dataVolume needs replicas: 1, since only one core can open a store" }}
{{- end }}
{{- if and (include "allot.on" .Values.rollouts) (gt (int .Values.replicas) 1) (not .Values.core.addresses) }}
{{- fail "rollouts needs replicas: 1, or core.addresses: each pod's own core would know other rollouts" }}
{{- end }}
{{- if and (include "allot.hasClaim" .) (gt (int .Values.replicas) 1) }}
{{- fail "share.halflife needs replicas: 1, --etcd or core.addresses: each pod's own core would know other past use" }}
{{- end }}
{{- $store := .Values.core.dataVolume }}
{{- if include "allot.hasClaim" . }}
{{- $store = dict "persistentVolumeClaim" (dict "claimName" $name) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "allot.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  {{- if $store }}
  # The old pod must let go of the store first. Helm cannot turn a running Deployment to Recreate.
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  {{- end }}
  selector:
    matchLabels: {{- include "allot.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "allot.labels" . | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: shim
        # The shim keeps the id that it started with.
        allot/cluster-id: {{ .Values.clusterId | quote }}
    spec:
      serviceAccountName: {{ $name }}
      # Only the shim is given a token.
      automountServiceAccountToken: false
      # A Service named allot would set variables that the core reads as flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: shim
          {{- include "allot.container" . | nindent 10 }}
          command: [allot-kubernetes]
          args:
            - --scheduler-name={{ include "allot.schedulerName" . }}
            - --config-map={{ include "allot.configMaps" . }}
            - --core={{ join "," .Values.core.addresses | default "https://127.0.0.1:9081" }}
            - --core-ca=/etc/allot/ca.crt
            - --core-token-file=/etc/allot/shim.token
            # The address that the probes use, of either family.
            - --http=$(POD_IP):9082
            {{- if include "allot.on" .Values.trustUserInfo }}
            - --trust-user-info
            {{- end }}
            {{- if include "allot.on" .Values.standInPods }}
            - --stand-in-pods
            {{- end }}
            {{- if include "allot.on" .Values.rollouts }}
            - --rollouts
            {{- end }}
            {{- range .Values.shim.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: shim-http, containerPort: 9082}
          livenessProbe:
            httpGet: {path: /healthz, port: shim-http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: shim-http}
            timeoutSeconds: 5
          resources: {{ toJson .Values.shim.resources }}
          volumeMounts:
            - {name: shim, mountPath: /etc/allot, readOnly: true}
            - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
        {{- if not .Values.core.addresses }}
        - name: core
          {{- include "allot.container" . | nindent 10 }}
          command: [allot]
          args:
            - serve
            - --listen=127.0.0.1:9081
            - --http=:9080
            - --tls-cert=/etc/allot/tls.crt
            - --tls-key=/etc/allot/tls.key
            - --identities=/etc/allot/identities.yaml
            {{- range .Values.core.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: ALLOT_DATA_DIR, value: /var/lib/allot}
          ports:
            - {name: core-https, containerPort: 9080}
          livenessProbe:
            httpGet: {path: /healthz, port: core-https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: core-https, scheme: HTTPS}
            timeoutSeconds: 5
          resources: {{ toJson .Values.core.resources }}
          volumeMounts:
            - {name: core, mountPath: /etc/allot, readOnly: true}
            - {name: data, mountPath: /var/lib/allot}
        {{- end }}
      volumes:
        - name: shim
          projected:
            defaultMode: 0440
            sources:
              - secret:
                  name: {{ $secret }}
                  items: [{key: ca.crt, path: ca.crt}, {key: shim.token, path: shim.token}]
        - name: account
          projected:
            defaultMode: 0440
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 3600}
              - configMap:
                  name: kube-root-ca.crt
                  items: [{key: ca.crt, path: ca.crt}]
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
        {{- if not .Values.core.addresses }}
        - name: core
          projected:
            defaultMode: 0440
            sources:
              - secret: {name: {{ $secret }}}
              - configMap:
                  name: {{ $name }}
                  items: [{key: identities.yaml, path: identities.yaml}]
        - name: data
          {{- $store | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
        {{- end }}
