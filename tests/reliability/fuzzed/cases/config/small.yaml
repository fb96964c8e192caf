partitions:
  - name: default
    nodesortpolicy: {type: binpacking, resourceweights: {vcore: 2.5}}
    placementrules:
      - {name: tag, value: team, create: true, filter: {type: deny, users: ["^a.*"]}, parent: {name: fixed, value: b}}
    queues:
      - name: root
        submitacl: "ann staff"
        properties: {overcommit-factor: 1.5, preemption.delay: 10s}
        queues:
          - {name: a, maxapplications: 3, resources: &r {guaranteed: {vcore: 1}, max: {vcore: 2, memory: 4Gi}}}
          - name: b
            parent: true
            childtemplate: {resources: {<<: *r}}
            limits: [{limit: each, users: ["*"], maxapplications: 2, maxresources: {vcore: 1}}]
