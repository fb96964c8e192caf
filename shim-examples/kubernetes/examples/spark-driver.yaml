# A driver that is bound only when there is also room for its four executors.
# Those carry the same spark-app-selector, and the task-group-name "executor".
apiVersion: v1
kind: Pod
metadata:
  name: driver
  labels:
    spark-app-selector: spark-pi
  annotations:
    yunikorn.apache.org/task-group-name: driver
    yunikorn.apache.org/schedulingPolicyParameters: placeholderTimeoutInSeconds=600
    yunikorn.apache.org/task-groups: |
      [{"name": "driver", "minMember": 1, "minResource": {"cpu": "1", "memory": "1Gi"}},
       {"name": "executor", "minMember": 4, "minResource": {"cpu": "2", "memory": "2Gi"}}]
spec:
  schedulerName: allot
  restartPolicy: Never
  containers:
    - name: main
      image: busybox
      command: [sleep, "600"]
      resources:
        requests: {cpu: "1", memory: 1Gi}
