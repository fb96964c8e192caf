apiVersion: batch/v1
kind: Job
metadata:
  name: count
spec:
  completions: 6
  parallelism: 3
  template:
    metadata:
      labels:
        yunikorn.apache.org/app-id: count
    spec:
      schedulerName: allot
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: ["true"]
          resources:
            requests: {cpu: 500m, memory: 64Mi}
