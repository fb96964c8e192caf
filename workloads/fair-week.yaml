# Vision has work for all 16 GPUs for a week. Speech is idle for two days, and then has as much.
config: fair-week.queues.yaml
nodes:
  - {count: 2, resources: {nvidia.com/gpu: 8}}
jobs:
  - {name: vision, queue: vision, count: 672, resources: {nvidia.com/gpu: 1}, runtime: 4h}
  - {name: speech, queue: speech, count: 672, resources: {nvidia.com/gpu: 1}, runtime: 4h, arrivals: {start: 48h}}
