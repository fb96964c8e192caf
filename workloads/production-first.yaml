# Research fills all 64 cores, and has as much again waiting. An hour later, production wants 56.
config: production-first.queues.yaml
nodes:
  - {count: 4, resources: {vcore: 16}}
jobs:
  - {name: study, queue: research, count: 16, resources: {vcore: 8}, runtime: 8h}
  - {name: release, queue: production, count: 7, resources: {vcore: 8}, runtime: 1h, arrivals: {start: 1h}}
