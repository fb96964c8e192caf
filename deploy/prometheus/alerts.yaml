# Alerts for `allot serve` and its Kubernetes shim. List this file under `rule_files` in prometheus.yml.
# Those that stand by for each other are taken to share one `job` and `namespace`.
groups:
  - name: allot
    rules:
      - alert: AllotHasNoLeader
        # The second part holds when every server that was seen today has gone.
        expr: sum by (job, namespace) (allot_leader or 0 * max_over_time(allot_leader[1d])) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No server of {{ $labels.job }} schedules.
          description: Check that a server runs and, with --etcd, that it reaches etcd.

      - alert: AllotLeaderKeepsChanging
        expr: sum by (job, namespace) (increase(allot_leader_terms_total[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: The leader of {{ $labels.job }} has changed more than three times in 30 minutes.
          description: Each change makes the shims replay. Check etcd's latency, or raise --etcd-lease.

      - alert: AllotHasNoShim
        expr: allot_shims == 0 and allot_leader == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No shim is registered with the leader {{ $labels.instance }}.
          description: Read the shim's log, and check its address and credentials.

      - alert: AllotShimIsDisconnected
        expr: allot_stream_attached{stream="allocation"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The shim {{ $labels.shim }} hears of no allocation.
          description: If it has gone for good, run `allot shims remove`.

      - alert: AllotShimDoesNotRead
        expr: min_over_time(allot_stream_unsent_decisions{stream="allocation"}[5m]) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The shim {{ $labels.shim }} is behind with reading its allocations.
          description: Scheduling for it pauses when its outbox is full.

      - alert: AllotShimIsStillRecovering
        expr: allot_shim_recovering == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The shim {{ $labels.shim }} has not finished its replay.
          description: Nothing is placed for it until it sends recoveryComplete.

      - alert: AllotEngineStopped
        expr: increase(allot_engine_faults_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The engine of {{ $labels.shim }} stopped on an internal fault.
          description: The shim must register again. The server's log has the fault; please report it.

      - alert: AllotQueueIsStarved
        # All that it asks for fits in its guarantee, or it has less than half of that.
        expr: |
          allot_queue_pending > 0
          and (
            allot_queue_allocated + allot_queue_pending <= allot_queue_guaranteed
            or allot_queue_allocated < 0.5 * allot_queue_guaranteed
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} waits while it is below its guarantee of {{ $labels.resource }}."
          description: "`allot apps --waiting` says what holds its applications."

      - alert: AllotReleasesAreUnconfirmed
        expr: allot_queue_releasing{queue="root"} > 0 and ignoring (queue, resource) increase(allot_partition_releases_total[10m]) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The shim {{ $labels.shim }} does not confirm the releases of {{ $labels.resource }}.
          description: Preempted work keeps its room until then. Look for work that will not stop.

      - alert: AllotBindsFail
        expr: increase(allot_events_total{kind="bind_failed"}[10m]) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The shim {{ $labels.shim }} keeps failing to start what was allocated.
          description: "`allot events --kind bind_failed` gives the causes."

      - alert: AllotRejectsAtALimit
        expr: increase(allot_rejections_total{reason="limit"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Items of {{ $labels.shim }} on the {{ $labels.stream }} stream are over a limit.
          description: Each rejection tells the shim which limit.

      - alert: AllotConfigFileIsRefused
        expr: allot_config_file_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps an older configuration, and would not start again."
          description: "`allot config check` names the mistake."

      - alert: AllotSecurityFilesAreRefused
        expr: allot_security_files_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps an older certificate or list of identities."
          description: The server's log names the file and the cause.

      - alert: AllotCertificateExpiresSoon
        expr: allot_tls_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.instance }} expires within a week.
          description: Replace the files. The server reloads them by itself.

  - name: allot-kubernetes
    rules:
      - alert: AllotKubernetesHasNoLeader
        expr: sum by (job, namespace) (allot_kubernetes_leader or 0 * max_over_time(allot_kubernetes_leader[1d])) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No Kubernetes shim of {{ $labels.job }} leads, so no pod is bound.
          description: Check that a shim runs, and that it may update its Lease.

      - alert: AllotKubernetesDoesNotSchedule
        expr: allot_kubernetes_leader == 1 and allot_kubernetes_scheduling == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The shim {{ $labels.instance }} leads, but binds no pod.
          description: Its /readyz says what it waits for.

      - alert: AllotKubernetesBindsFail
        # A share, since a few fail in any busy cluster, as when a pod is deleted meanwhile.
        expr: |
          sum by (job, namespace) (rate(allot_kubernetes_binds_total{result="failed"}[10m]))
          > 0.1 * sum by (job, namespace) (rate(allot_kubernetes_binds_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than a tenth of the binds of {{ $labels.job }} fail.
          description: The pods' FailedBinding events give the causes.

      - alert: AllotKubernetesApiCallsFail
        # 404, 409 and 410 come of ordinary races, and 429 of a disruption budget.
        expr: sum by (job, namespace, code) (rate(allot_kubernetes_api_errors_total{code!~"404|409|410|429"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls of {{ $labels.job }} to the API server keep failing with the code {{ $labels.code }}.
          description: The shim's log names them. For 403, check its role. The code none means that no answer came.

      - alert: AllotKubernetesDropsEvents
        # The second part is for a series that begins above 0, whose start `increase` cannot see.
        expr: |
          increase(allot_kubernetes_events_dropped_total[10m]) > 0
          or (allot_kubernetes_events_dropped_total > 0 unless allot_kubernetes_events_dropped_total offset 10m)
        labels: {severity: warning}
        annotations:
          summary: The shim {{ $labels.instance }} drops events, so some pods do not show why they wait.
          description: The API server takes them more slowly than they come. Check its latency and its priority levels.
