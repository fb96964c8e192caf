# Notebooks take any model. An hour later, training wants all the H100s.
config: gpu-models.queues.yaml
nodes:
  - {name: h100, model: H100, resources: {nvidia.com/gpu: 8}}
  - {name: a10, model: A10, resources: {nvidia.com/gpu: 8}}
jobs:
  - {name: notebook, queue: notebooks, count: 16, resources: {nvidia.com/gpu: 1}, runtime: 8h}
  - {name: train, queue: training, models: [H100], resources: {nvidia.com/gpu: 8}, runtime: 2h, arrivals: {start: 1h}}
