# Two Jobs of two pods each. All four start together, or none does.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: train
  namespace: default
spec:
  replicatedJobs:
    - name: workers
      replicas: 2
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              schedulerName: allot
              restartPolicy: Never
              containers:
                - name: main
                  image: busybox
                  command: [sleep, "60"]
                  resources:
                    requests: {cpu: "1"}
