# Research fills all 16 GPUs. An hour later, product wants its 8.
config: borrowing.queues.yaml
nodes:
  - {count: 2, resources: {nvidia.com/gpu: 8}}
jobs:
  - {name: sweep, queue: research, count: 16, resources: {nvidia.com/gpu: 1}, runtime: 8h}
  - {name: tuning, queue: product, count: 8, resources: {nvidia.com/gpu: 1}, runtime: 1h, arrivals: {start: 1h}}
