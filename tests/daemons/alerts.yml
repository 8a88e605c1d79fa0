# For promtool test rules. Each case lists every alert that fires, so a false alarm fails it too.
rule_files:
  - ../../etc/prometheus/wharfinger-alerts.yml
evaluation_interval: 1m

tests:
  - name: Daemons that fail, beside one that works and another service that is down
    interval: 1m
    input_series:
      - series: up{job="wharfinger", instance="a"}
        values: 1 0x9
      - series: up{job="wharfinger", instance="b"}
        values: 1x10
      - series: up{job="other", instance="c"}
        values: 0x10
      - series: wharfinger_progress_age_seconds{instance="a", worker="0"}
        values: 1x10
      - series: wharfinger_progress_age_seconds{instance="a", worker="1"}
        values: 1+60x10
      - series: wharfinger_progress_age_seconds{instance="b", worker="0"}
        values: 2x10
      - series: wharfinger_survey_up{instance="a", survey="database"}
        values: 1 0x9
      - series: wharfinger_survey_up{instance="b", survey="database"}
        values: 1x10
      - series: wharfinger_clock_skew_seconds{instance="a"}
        values: -30x10
      - series: wharfinger_clock_skew_seconds{instance="b"}
        values: 0.1x10
      - series: wharfinger_hypervisor_up{instance="a"}
        values: 1 0x9
      - series: wharfinger_hypervisor_up{instance="b"}
        values: 1 0 0 1x7
      - series: wharfinger_host_impaired{instance="a"}
        values: 0 1x9
      - series: wharfinger_host_impaired{instance="b"}
        values: 0 1 1 0x7
      - series: wharfinger_loop_errors_total{instance="a"}
        values: 0 0 0 1x7
      - series: wharfinger_loop_errors_total{instance="b"}
        values: 5x10
      - series: wharfinger_dropped_messages_total{instance="a"}
        values: 0 0 0 9x7
      - series: wharfinger_dropped_messages_total{instance="b"}
        values: 5x10
      - series: wharfinger_http_requests_total{instance="a", status="200"}
        values: 0+90x10
      - series: wharfinger_http_requests_total{instance="a", status="503"}
        values: 0+10x10
      - series: wharfinger_http_requests_total{instance="b", status="404"}
        values: 0+99x10
      - series: wharfinger_http_requests_total{instance="b", status="500"}
        values: 0+1x10
    promql_expr_test:
      - expr: &firing count by (alertname, instance, cell, kind, resource_class) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="WharfingerDaemonDown", instance="a"}', value: 1}
          - {labels: '{alertname="WharfingerDaemonStalled", instance="a"}', value: 1}
          - {labels: '{alertname="WharfingerDatabaseUnreachable", instance="a"}', value: 1}
          - {labels: '{alertname="WharfingerClockSkew", instance="a"}', value: 1}
          - {labels: '{alertname="WharfingerHypervisorUnavailable", instance="a"}', value: 1}
          - {labels: '{alertname="WharfingerHostImpaired", instance="a"}', value: 1}
          - {labels: '{alertname="WharfingerUnexpectedErrors", instance="a"}', value: 1}
          - {labels: '{alertname="WharfingerDroppingMessages", instance="a"}', value: 1}
          - {labels: '{alertname="WharfingerApiErrors", instance="a"}', value: 1}

  - name: No conductor
    interval: 1m
    input_series:
      - series: up{job="wharfinger", instance="api"}
        values: 1x12
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="WharfingerCloudUnwatched"}', value: 1}

  - name: A silent cell, a dead host, and one that only rebooted, as two conductors see them
    interval: 1m
    input_series:
      - series: wharfinger_queue_depth
        values: 0x200
      - series: wharfinger_audit_findings{kind="leak"}
        values: 0x200
      - series: wharfinger_cell_up{cell="c1", instance="a"}
        values: 0x10
      - series: wharfinger_cell_up{cell="c1", instance="b"}
        values: 0x10
      - series: wharfinger_cell_up{cell="c2", instance="a"}
        values: 1x10
      - series: wharfinger_hosts{cell="c1", state="unknown"}
        values: 9x10
      - series: wharfinger_hosts{cell="c2", state="down"}
        values: 1x10
      - series: wharfinger_hosts{cell="c3", state="down"}
        values: 1x3 0x6
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="WharfingerCellSilent", cell="c1"}', value: 1}
          - {labels: '{alertname="WharfingerHostsDown", cell="c2"}', value: 1}

  - name: A fence that failed, beside fences that work
    interval: 1m
    input_series:
      - series: wharfinger_queue_depth
        values: 0x20
      - series: wharfinger_audit_findings{kind="fence_failed"}
        values: 1x20
      - series: wharfinger_fences{state="in_force"}
        values: 2x20
      - series: wharfinger_fences{state="failed"}
        values: 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="WharfingerFenceFailed"}', value: 1}

  - name: A finding that lasts, one that passes, and claims that wait on a silent host
    interval: 1m
    input_series:
      - series: wharfinger_queue_depth
        values: 0x200
      - series: wharfinger_audit_findings{kind="leak"}
        values: 0x200
      - series: wharfinger_audit_findings{kind="unknown_guest"}
        values: 1x70
      - series: wharfinger_audit_findings{kind="missing_guest"}
        values: 1x5 0x64
      - series: wharfinger_audit_findings{kind="silent_host"}
        values: 1x70
      - series: wharfinger_audit_findings{kind="awaiting_release"}
        values: 2x70
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples: []
      - expr: *firing
        eval_time: 61m
        exp_samples:
          - {labels: '{alertname="WharfingerBooksUnbalanced", kind="unknown_guest"}', value: 1}
          - {labels: '{alertname="WharfingerClaimsNotReleased"}', value: 1}

  - name: Slow and failing work. A long copy, or one failure in a quiet cloud, is no alarm
    interval: 1m
    input_series:
      - series: wharfinger_queue_depth
        values: 0x200
      - series: wharfinger_audit_findings{kind="leak"}
        values: 0x200
      - series: wharfinger_oldest_operation_age_seconds{kind="build"}
        values: 1800+60x20
      - series: wharfinger_oldest_operation_age_seconds{kind="resize"}
        values: 1800+60x20
      - series: wharfinger_oldest_operation_age_seconds{kind="snapshot"}
        values: 7200+60x20
      - series: wharfinger_operations_total{kind="build", result="done"}
        values: 0+2x20
      - series: wharfinger_operations_total{kind="build", result="failed"}
        values: 0+1x20
      - series: wharfinger_operations_total{kind="delete", result="done"}
        values: 0+50x20
      - series: wharfinger_operations_total{kind="delete", result="failed"}
        values: 0+1x20
      - series: wharfinger_operations_total{kind="stop", result="failed"}
        values: 0 1x19
      - series: wharfinger_queue_delay_seconds
        values: 90x20
      - series: wharfinger_scheduling_seconds_bucket{le="2.5"}
        values: 0+8x20
      - series: wharfinger_scheduling_seconds_bucket{le="10.0"}
        values: 0+10x20
      - series: wharfinger_scheduling_seconds_bucket{le="+Inf"}
        values: 0+10x20
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 14m
        exp_samples:
          - {labels: '{alertname="WharfingerOperationSlow", kind="build"}', value: 1}
          - {labels: '{alertname="WharfingerOperationSlow", kind="snapshot"}', value: 1}
          - {labels: '{alertname="WharfingerOperationsFailing", kind="build"}', value: 1}
          - {labels: '{alertname="WharfingerConductorsBehind"}', value: 1}
          - {labels: '{alertname="WharfingerSchedulingSlow"}', value: 1}

  - name: Memory runs low
    interval: 1m
    input_series:
      - series: wharfinger_queue_depth
        values: 0x200
      - series: wharfinger_audit_findings{kind="leak"}
        values: 0x200
      - series: wharfinger_capacity{cell="c1", resource_class="MEMORY_MB"}
        values: 100x35
      - series: wharfinger_capacity_used{cell="c1", resource_class="MEMORY_MB"}
        values: 95x35
      - series: wharfinger_capacity{cell="c1", resource_class="VCPU"}
        values: 100x35
      - series: wharfinger_capacity_used{cell="c1", resource_class="VCPU"}
        values: 90x35
    promql_expr_test:
      - expr: *firing
        eval_time: 29m
        exp_samples: []
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - {labels: '{alertname="WharfingerCapacityLow", cell="c1", resource_class="MEMORY_MB"}', value: 1}

  - name: Automatic recovery is held up
    interval: 1m
    input_series:
      - series: wharfinger_queue_depth
        values: 0x300
      - series: wharfinger_audit_findings{kind="recovery_paused"}
        values: 1x300
      - series: wharfinger_recovery_hosts{instance="a", state="mass-silence"}
        values: 0 0 3 3 0x296
      - series: wharfinger_recovery_hosts{instance="a", state="fence-failed"}
        values: 1x10 0x289
      - series: wharfinger_recovery_hosts{instance="a", state="fenced"}
        values: 1x300
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="WharfingerMassSilence"}', value: 1}
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="WharfingerRecoveryBlocked"}', value: 1}
      - expr: *firing
        eval_time: 250m
        exp_samples:
          - {labels: '{alertname="WharfingerRecoveryPaused"}', value: 1}
