# A leader starts only when there is room for its two workers, and that room is kept for them.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: serve
  namespace: default
spec:
  replicas: 1
  startupPolicy: LeaderReady
  leaderWorkerTemplate:
    size: 3
    workerTemplate:
      spec:
        schedulerName: allot
        containers:
          - name: main
            image: busybox
            command: [sleep, "3600"]
            resources:
              limits: {cpu: "1"}
