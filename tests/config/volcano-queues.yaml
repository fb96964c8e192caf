apiVersion: v1
kind: List
items:
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: Queue
  metadata: {name: root}
  spec: {guarantee: {}, reclaimable: false, weight: 1}
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: Queue
  metadata: {name: default}
  spec: {dequeueStrategy: traverse, guarantee: {}, parent: root, reclaimable: true, weight: 1}
  status: {state: Open}
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: Queue
  metadata:
    name: ml
  spec:
    capability:
      cpu: "100"
      memory: 1181116006400m
    deserved:
      cpu: "16"
      nvidia.com/gpu: "4"
    guarantee:
      resource:
        cpu: "8"
        nvidia.com/gpu: "8"
    parent: research
    priority: 10
    reclaimable: false
    weight: 3
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: Queue
  metadata: {name: research}
  spec:
    capability: {cpu: "64"}
    parent: root
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: Queue
  metadata: {name: web.eu}
  spec:
    affinity:
      nodeGroupAffinity:
        requiredDuringSchedulingIgnoredDuringExecution: [eu]
    capability: {cpu: "0", nvidia.com/gpu: "0"}
    dequeueStrategy: fifo
  status: {state: Closed}
