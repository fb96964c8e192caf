# A day on three clusters of 1,024, 512 and 256 cores, at 85% load. A third of
# the work comes in bursts. It runs once under each routing policy.
members:
  - name: large
    nodes: [{count: 32, resources: &node {vcore: 32, memory: 128Gi}}]
  - name: medium
    nodes: [{count: 16, resources: *node}]
  - name: small
    nodes: [{count: 8, resources: *node}]

jobs:
  # 720 cores on average.
  - name: build
    queue: ci
    count: 25920
    resources: {vcore: 4, memory: 8Gi}
    runtime: 5m..15m
    arrivals: {every: 3333ms, random: true}

  # 320 cores.
  - name: training
    queue: research
    count: 480
    pods: 4
    gang: true
    resources: {vcore: 8, memory: 32Gi}
    runtime: 15m..45m
    arrivals: {every: 3m, random: true}

  # 483 cores.
  - name: sweep
    queue: research
    count: 17400
    resources: {vcore: 4, memory: 16Gi}
    runtime: 5m..15m
    arrivals: {every: 298s, random: true, burst: 60}
