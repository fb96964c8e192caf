# Five groups of six queues. Each queue is guaranteed 20 cores, and may borrow
# the other 100 of its group.
partitions:
  - name: default
    # A large job needs a whole node, so the small ones are kept together.
    nodesortpolicy: {type: binpacking}
    queues:
      - name: root
        submitacl: "*"
        properties:
          preemption.delay: 100ms
          preemption.priority: enabled
        queues:
          - name: g1
            resources: &group
              guaranteed: {vcore: 120}
              max: {vcore: 120}
            queues: &members
              - name: q1
                resources: &member
                  guaranteed: {vcore: 20}
                  max: {vcore: 120}
              - {name: q2, resources: *member}
              - {name: q3, resources: *member}
              - {name: q4, resources: *member}
              - {name: q5, resources: *member}
              - {name: q6, resources: *member}
          - {name: g2, resources: *group, queues: *members}
          - {name: g3, resources: *group, queues: *members}
          - {name: g4, resources: *group, queues: *members}
          - {name: g5, resources: *group, queues: *members}
