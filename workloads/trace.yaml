# Jobs from a spreadsheet. With no queue file, queues are made as jobs name them.
nodes:
  - count: 2
    resources: {vcore: 8, memory: 32Gi}

trace: trace.csv
