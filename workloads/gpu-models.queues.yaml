partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: training
            resources:
              guaranteed: {"nvidia.com/gpu:H100": 8}
          - name: notebooks
            resources:
              max: {"nvidia.com/gpu:H100": 2, "nvidia.com/gpu:A10": 8}
