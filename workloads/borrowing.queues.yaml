partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: research
            resources:
              guaranteed: {nvidia.com/gpu: 8}
          - name: product
            resources:
              guaranteed: {nvidia.com/gpu: 8}
