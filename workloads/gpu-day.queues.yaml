# Research may use the whole cluster, and gives back what product is guaranteed.
partitions:
  - name: default
    nodesortpolicy:
      type: binpacking
      resourceweights: {nvidia.com/gpu: 1}
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: research
            resources:
              guaranteed: {nvidia.com/gpu: 64}
          - name: product
            resources:
              guaranteed: {nvidia.com/gpu: 64}
