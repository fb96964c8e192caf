# The baseline of Kueue's scheduler performance test: 15,000 jobs on 600 cores.
# Kueue's published figures include an API server, so they are not like for like.
config: kueue-baseline.queues.yaml

nodes:
  - count: 30
    resources: {vcore: 20}

jobs:
  - name: small
    queues: &all [
      g1.q1, g1.q2, g1.q3, g1.q4, g1.q5, g1.q6,
      g2.q1, g2.q2, g2.q3, g2.q4, g2.q5, g2.q6,
      g3.q1, g3.q2, g3.q3, g3.q4, g3.q5, g3.q6,
      g4.q1, g4.q2, g4.q3, g4.q4, g4.q5, g4.q6,
      g5.q1, g5.q2, g5.q3, g5.q4, g5.q5, g5.q6]
    count: 350
    resources: {vcore: 1}
    priority: 50
    runtime: 200ms
    arrivals: {every: 100ms}

  - name: medium
    queues: *all
    count: 100
    resources: {vcore: 5}
    priority: 100
    runtime: 500ms
    arrivals: {every: 500ms}

  - name: large
    queues: *all
    count: 50
    resources: {vcore: 20}
    priority: 200
    runtime: 1s
    arrivals: {every: 1200ms}
