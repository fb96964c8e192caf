partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: default
