# For `promtool test rules`. Each alert fires for one series, and stays silent for its healthy twin.
rule_files: [../../deploy/prometheus/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'allot_leader{job="well", instance="a"}', values: 1x70}
      - {series: 'allot_leader{job="well", instance="standby"}', values: 0x70}
      - {series: 'allot_leader{job="gone", instance="b"}', values: 1x10 stale}
      - {series: 'allot_leader{job="empty", instance="c"}', values: 1x70}
      - {series: 'allot_shims{job="well", instance="a"}', values: 1x70}
      - {series: 'allot_shims{job="well", instance="standby"}', values: 0x70}
      - {series: 'allot_shims{job="empty", instance="c"}', values: 0x70}
      - {series: 'allot_leader_terms_total{job="well"}', values: 0x60 1x10}
      - {series: 'allot_leader_terms_total{job="ill"}', values: 0+1x70}
      - {series: 'allot_stream_attached{stream="allocation", shim="well"}', values: 1x68 0 0}
      - {series: 'allot_stream_attached{stream="allocation", shim="ill"}', values: 0x70}
      - {series: 'allot_stream_unsent_decisions{stream="allocation", shim="well"}', values: 0x67 9000x2}
      - {series: 'allot_stream_unsent_decisions{stream="allocation", shim="ill"}', values: 9000x70}
      - {series: 'allot_shim_recovering{shim="well"}', values: 0x68 1 1}
      - {series: 'allot_shim_recovering{shim="ill"}', values: 1x70}
      - {series: 'allot_engine_faults_total{shim="well"}', values: 1x70}
      - {series: 'allot_engine_faults_total{shim="ill"}', values: 0x65 1x4}
      - {series: 'allot_queue_pending{queue="well"}', values: 4x70}
      - {series: 'allot_queue_pending{queue="ill"}', values: 4x70}
      - {series: 'allot_queue_allocated{queue="well"}', values: 8x70}
      - {series: 'allot_queue_allocated{queue="ill"}', values: 2x70}
      - {series: 'allot_queue_guaranteed{queue="well"}', values: 10x70}
      - {series: 'allot_queue_guaranteed{queue="ill"}', values: 10x70}
      - {series: 'allot_queue_releasing{queue="root", resource="vcore", shim="well"}', values: 1x70}
      - {series: 'allot_queue_releasing{queue="root", resource="vcore", shim="ill"}', values: 1x70}
      - {series: 'allot_partition_releases_total{shim="well"}', values: 0+1x70}
      - {series: 'allot_partition_releases_total{shim="ill"}', values: 5x70}
      - {series: 'allot_events_total{kind="bind_failed", shim="well"}', values: 0x60 3x10}
      - {series: 'allot_events_total{kind="bind_failed", shim="ill"}', values: 0+5x70}
      - {series: 'allot_rejections_total{reason="limit", shim="well"}', values: 3x70}
      - {series: 'allot_rejections_total{reason="limit", shim="ill"}', values: 0+1x70}
      - {series: 'allot_config_file_valid{job="well"}', values: 1x70}
      - {series: 'allot_config_file_valid{job="ill"}', values: 0x70}
      - {series: 'allot_security_files_valid{job="well"}', values: 1x70}
      - {series: 'allot_security_files_valid{job="ill"}', values: 0x70}
      - {series: 'allot_tls_certificate_expiry_timestamp_seconds{job="well"}', values: 9000000x70}
      - {series: 'allot_tls_certificate_expiry_timestamp_seconds{job="ill"}', values: 90000x70}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 70m
        exp_samples: [{value: 14}]
      - expr: ALERTS{alertstate="firing", job="well"} or ALERTS{alertstate="firing", shim="well"} or ALERTS{alertstate="firing", queue="well"}
        eval_time: 70m
        exp_samples: []

  - interval: 1m
    input_series:
      - {series: 'allot_kubernetes_leader{job="allot", namespace="well", instance="a"}', values: 1x70}
      - {series: 'allot_kubernetes_leader{job="allot", namespace="well", instance="standby"}', values: 0x70}
      - {series: 'allot_kubernetes_leader{job="allot", namespace="gone", instance="b"}', values: 1x10 stale}
      - {series: 'allot_kubernetes_leader{job="allot", namespace="standing", instance="c"}', values: 0x70}
      - {series: 'allot_kubernetes_leader{job="allot", namespace="ill", instance="d"}', values: 1x70}
      - {series: 'allot_kubernetes_scheduling{job="allot", namespace="well", instance="a"}', values: 1x68 0 0}
      - {series: 'allot_kubernetes_scheduling{job="allot", namespace="well", instance="standby"}', values: 0x70}
      - {series: 'allot_kubernetes_scheduling{job="allot", namespace="ill", instance="d"}', values: 0x70}
      - {series: 'allot_kubernetes_binds_total{namespace="well", result="bound"}', values: 0+1000x70}
      - {series: 'allot_kubernetes_binds_total{namespace="well", result="failed"}', values: 0+20x70}
      - {series: 'allot_kubernetes_binds_total{namespace="ill", result="failed"}', values: 0+1x70}
      - {series: 'allot_kubernetes_api_errors_total{namespace="well", code="409"}', values: 0+9x70}
      - {series: 'allot_kubernetes_api_errors_total{namespace="well", code="none"}', values: 1x66 50x3}
      - {series: 'allot_kubernetes_api_errors_total{namespace="ill", code="403"}', values: 0+1x70}
      - {series: 'allot_kubernetes_events_dropped_total{namespace="well"}', values: 7x70}
      - {series: 'allot_kubernetes_events_dropped_total{namespace="ill"}', values: 0+1x70}
      - {series: 'allot_kubernetes_events_dropped_total{namespace="new"}', values: _x66 500x4}
    promql_expr_test:
      - expr: sum by (alertname, namespace) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="AllotKubernetesHasNoLeader", namespace="gone"}', value: 1}
          - {labels: '{alertname="AllotKubernetesHasNoLeader", namespace="standing"}', value: 1}
          - {labels: '{alertname="AllotKubernetesDoesNotSchedule", namespace="ill"}', value: 1}
          - {labels: '{alertname="AllotKubernetesBindsFail", namespace="ill"}', value: 1}
          - {labels: '{alertname="AllotKubernetesApiCallsFail", namespace="ill"}', value: 1}
          - {labels: '{alertname="AllotKubernetesDropsEvents", namespace="ill"}', value: 1}
          - {labels: '{alertname="AllotKubernetesDropsEvents", namespace="new"}', value: 1}
