apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata: {name: company}
spec:
  resourceGroups:
  - coveredResources: [cpu]
    flavors:
    - name: reserved
      resources:
      - {name: cpu, nominalQuota: "10"}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata: {name: ml}
spec:
  parentName: company
  fairSharing: {weight: 500m}
  resourceGroups:
  - coveredResources: [cpu]
    flavors:
    - name: reserved
      resources:
      - {name: cpu, nominalQuota: "0", borrowingLimit: "5"}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: ml}
spec:
  cohortName: ml
  flavorFungibility: {whenCanBorrow: MayStopSearch, whenCanPreempt: TryNextFlavor}
  namespaceSelector: {}
  preemption:
    borrowWithinCohort: {policy: Never}
    reclaimWithinCohort: Any
    withinClusterQueue: LowerPriority
  queueingStrategy: BestEffortFIFO
  resourceGroups:
  - coveredResources: [cpu]
    flavors:
    - name: spot
      resources:
      - {name: cpu, nominalQuota: "20", borrowingLimit: "6"}
    - name: reserved
      resources:
      - {name: cpu, nominalQuota: "10", borrowingLimit: "0", lendingLimit: "5"}
  stopPolicy: None
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: ClusterQueue
metadata: {name: eval}
spec:
  cohort: ml
  namespaceSelector:
    matchLabels: {team: eval}
  queueingStrategy: StrictFIFO
  resourceGroups:
  - coveredResources: [cpu]
    flavors:
    - name: spot
      resources:
      - {name: cpu, nominalQuota: 10}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: alone}
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [cpu]
    flavors:
    - name: spot
      resources:
      - {name: cpu, nominalQuota: "4"}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: main, namespace: vision}
spec: {clusterQueue: ml}
