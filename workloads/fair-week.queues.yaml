partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties:
          share.halflife: 168h
        queues:
          - name: vision
            properties: {share.weight: "1"}
          - name: speech
            properties: {share.weight: "1"}
