partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties: {moves.per.hour: "20"}
        queues:
          - name: default
