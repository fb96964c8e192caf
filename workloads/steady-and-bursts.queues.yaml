# Over weeks, the steady team gets two thirds of the GPUs and the other a third.
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties: {share.halflife: 7d}
        queues:
          - name: steady
            properties: {share.weight: 2}
          - name: bursts
