# The head and both workers start together.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: tune
  namespace: default
  labels:
    ray.io/gang-scheduling-enabled: "true"
spec:
  headGroupSpec:
    template:
      spec:
        containers:
          - name: head
            image: rayproject/ray:2.46.0
            resources:
              requests: {cpu: "1", memory: 2Gi}
  workerGroupSpecs:
    - groupName: workers
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: rayproject/ray:2.46.0
              resources:
                requests: {cpu: "1", memory: 2Gi}
