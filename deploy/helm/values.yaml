image:
  # Build it from the Dockerfile, and push it where the cluster can pull.
  repository: allot
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# One leads, and the others stand by.
replicas: 1

# Pods with this spec.schedulerName are Allot's. Empty means allot or, if a release
# in another namespace has that name, allot-NAMESPACE.
schedulerName: ""

# The name under which the shim registers with the core.
clusterId: kubernetes

# The text of queues.yaml. Empty gives each namespace a queue.
queues: ""

# More keys for the config map, such as service.volumeBindTimeout.
settings: {}

# Config maps in the release's namespace whose keys override the chart's.
extraConfigMaps: []

# Take a pod's user from its user.info annotation, which any pod's author can write.
trustUserInfo: false

# Show an autoscaler what a gang lacks. Lets the shim create and delete pods.
standInPods: false

# Roll annotated StatefulSets. Lets the shim delete pods and patch StatefulSets,
# and keeps the rollouts in core.claim.
rollouts: false

# A Secret with ca.crt, tls.crt, tls.key, shim.token, reader.token and admin.token.
# Empty has the chart make one, and keep it across upgrades.
existingSecret: ""

core:
  # Servers that run elsewhere, as https://HOST:PORT. The pod then has no core of
  # its own, and existingSecret needs only ca.crt and shim.token.
  addresses: []
  # The claim that the chart makes for rollouts, or if `queues` has a share.halflife.
  # It outlasts the release.
  claim:
    # Empty means the cluster's default.
    storageClass: ""
    size: 1Gi
  # A volume in place of that claim, such as `persistentVolumeClaim: {claimName: mine}`.
  # With neither, usage totals and holds last only as long as the pod.
  dataVolume: {}
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}

shim:
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
