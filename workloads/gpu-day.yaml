# A day on 128 GPUs that two teams share. Try it with --baseline.
config: gpu-day.queues.yaml

nodes:
  - name: gpu
    count: 16
    resources: {vcore: 96, memory: 768Gi, nvidia.com/gpu: 8}

jobs:
  - name: training
    queue: research
    count: 24
    pods: 4
    gang: true
    resources: {vcore: 64, memory: 512Gi, nvidia.com/gpu: 8}
    runtime: 1h..3h
    arrivals: {every: 1h, random: true}

  - name: experiment
    queue: research
    count: 1400
    resources: {vcore: 8, memory: 32Gi, nvidia.com/gpu: 1}
    runtime: 5m..45m
    arrivals: {every: 1m, random: true}

  - name: evaluation
    queue: product
    count: 300
    pods: 2
    resources: {vcore: 16, memory: 64Gi, nvidia.com/gpu: 2}
    runtime: 10m..30m
    arrivals: {start: 8h, every: 2m, random: true}
