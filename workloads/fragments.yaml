# A day on 32 nodes of 8 GPUs, where small jobs come and go among jobs that need a whole node.
config: fragments.queues.yaml
nodes:
  - {count: 32, resources: {nvidia.com/gpu: 8}}
jobs:
  - {name: one, count: 720, resources: {nvidia.com/gpu: 1}, runtime: 10m..6h, arrivals: {every: 2m, random: true}}
  - {name: two, count: 240, resources: {nvidia.com/gpu: 2}, runtime: 10m..6h, arrivals: {every: 6m, random: true}}
  - {name: eight, count: 96, resources: {nvidia.com/gpu: 8}, runtime: 30m..3h, arrivals: {every: 15m, random: true}}
