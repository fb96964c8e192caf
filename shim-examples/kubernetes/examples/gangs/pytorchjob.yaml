# The master and both workers start together.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: train
  namespace: default
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &template
        spec:
          containers:
            - name: pytorch
              image: busybox
              command: [sleep, "60"]
              resources:
                requests: {cpu: "1"}
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template: *template
