# A cluster of about 100 cores and 8 GPUs, shared by production, research and ad hoc work.
# Check it with: allot config check examples/queues.yaml
partitions:
  - name: default
    nodesortpolicy:
      type: binpacking
    placementrules:
      # An application goes to the queue that it asks for, if it may.
      - name: provided
      # Members of the group research each get a queue of their own.
      - name: user
        create: true
        filter:
          groups: [research]
        parent:
          name: fixed
          value: root.research
      # The rest falls back to root.default.
    queues:
      - name: root
        adminacl: " admins"
        properties:
          overcommit-factor: 1.5
          overcommit-factor.nvidia.com/gpu: 1
        queues:
          - name: production
            submitacl: "system:serviceaccount:prod:deployer sre"
            resources:
              guaranteed: {vcore: 60, memory: 240Gi}
            properties:
              priority.offset: 100
              preemption.delay: 10s
            queues:
              - name: services
                resources:
                  guaranteed: {vcore: 40, memory: 160Gi}
                properties:
                  preemption.policy: disabled
              - name: pipelines
                maxapplications: 50
                resources:
                  guaranteed: {vcore: 20, memory: 80Gi}
                properties:
                  preemption.priority: enabled
                  preemption.min.runtime: 5m
          - name: research
            parent: true
            submitacl: " research"
            resources:
              guaranteed: {vcore: 30, memory: 120Gi, nvidia.com/gpu: 8}
              max: {vcore: 80, memory: 320Gi}
            childtemplate:
              maxapplications: 10
              resources:
                max: {nvidia.com/gpu: 4}
          - name: default
            submitacl: "*"
            resources:
              max: {vcore: 20, memory: 64Gi, nvidia.com/gpu: 0}
            properties:
              application.sort.policy: fair
            limits:
              - limit: each user's share of ad hoc work
                users: ["*"]
                maxapplications: 5
                maxresources: {vcore: 4.5, memory: 16Gi}
