# Two pods that start together, each with a GPU of at least 80 GiB.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: large-gpu}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            selectors:
              - cel:
                  expression: device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('80Gi')) >= 0
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations: {allot/min-members: "2"}
    spec:
      schedulerName: allot
      restartPolicy: Never
      resourceClaims: [{name: gpu, resourceClaimTemplateName: large-gpu}]
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources: {claims: [{name: gpu}]}
