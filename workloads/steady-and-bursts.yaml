# Two teams for eight weeks on 64 GPUs. One always has work waiting. The other
# brings a burst every week, of more than its share, and then nothing.
config: steady-and-bursts.queues.yaml

nodes:
  - name: gpu
    count: 8
    resources: {vcore: 96, nvidia.com/gpu: 8}

jobs:
  - name: steady
    queue: steady
    count: 6720
    resources: {vcore: 16, nvidia.com/gpu: 4}
    runtime: 2h..6h
    arrivals: {every: 1h, burst: 5}

  - name: bursts
    queue: bursts
    count: 2400
    resources: {vcore: 16, nvidia.com/gpu: 4}
    runtime: 2h..6h
    arrivals: {every: 7d, burst: 300}
