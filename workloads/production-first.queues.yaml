partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: production
            properties:
              priority.offset: "1000"
              preemption.priority: everywhere
              preemption.delay: 5s
            resources:
              max: {vcore: 48}
          - name: research
