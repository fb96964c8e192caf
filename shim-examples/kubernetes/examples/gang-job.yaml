# Its four pods start together, or not at all.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: default
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations:
        allot/min-members: "4"
    spec:
      schedulerName: allot
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {cpu: "1"}
