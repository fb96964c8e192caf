# Kueue makes its pods a group. The first starts only when there is room for all three.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shards
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  replicas: 3
  selector:
    matchLabels: {app: shards}
  template:
    metadata:
      labels: {app: shards}
    spec:
      schedulerName: allot
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: "1"}
