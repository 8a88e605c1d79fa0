# Every conductor exports the same cloud-wide metrics, so the rules aggregate them with max or min, never with sum.
groups:
  - name: wharfinger-daemons
    rules:
      - alert: WharfingerDaemonDown
        expr: up{job=~"wharfinger.*"} == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: WharfingerDaemonStalled
        expr: max by (instance) (wharfinger_progress_age_seconds) > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} makes no progress. Its log shows where it is stuck."
      - alert: WharfingerDatabaseUnreachable
        expr: max by (instance) (wharfinger_survey_up{survey="database"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its database. Run wharfinger check there."
      - alert: WharfingerClockSkew
        expr: max by (instance) (abs(wharfinger_clock_skew_seconds)) > 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The clocks of {{ $labels.instance }} and of its database disagree. Check NTP on both."
      - alert: WharfingerHypervisorUnavailable
        expr: max by (instance) (wharfinger_hypervisor_up) == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its hypervisor."
      - alert: WharfingerHostImpaired
        expr: max by (instance) (wharfinger_host_impaired) == 1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is impaired and accepts no new servers. Its /health gives the reason."
      - alert: WharfingerUnexpectedErrors
        expr: sum by (instance) (increase(wharfinger_loop_errors_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} had unexpected errors. See its log."
      - alert: WharfingerDroppingMessages
        expr: sum by (instance) (increase(wharfinger_dropped_messages_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is overloaded and drops messages. Dropped messages are sent again."
      - alert: WharfingerApiErrors
        expr: >
          sum by (instance) (rate(wharfinger_http_requests_total{status=~"5.."}[5m]))
          / sum by (instance) (rate(wharfinger_http_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its requests."

  - name: wharfinger-cloud
    rules:
      - alert: WharfingerCloudUnwatched
        expr: absent(wharfinger_queue_depth) or absent(wharfinger_audit_findings)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No conductor exports the cloud-wide metrics, so the alerts that use them cannot fire.
      - alert: WharfingerCellSilent
        expr: max by (cell) (wharfinger_cell_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The cell {{ $labels.cell }} sends no heartbeats. Check its daemon, database and bus."
      - alert: WharfingerHostsDown
        expr: max by (cell) (wharfinger_hosts{state="down"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} enabled host(s) of {{ $labels.cell }} are down."
      - alert: WharfingerMassSilence
        expr: max(wharfinger_recovery_hosts{state="mass-silence"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "Too many hosts fell silent together, so none of {{ $value }} is fenced. Check the network."
      - alert: WharfingerRecoveryBlocked
        expr: >
          max(sum by (instance)
          (wharfinger_recovery_hosts{state=~"no-room|alive|unsure|rate-limited|fencing|fence-failed|evacuating|stuck"})) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} host(s) are down and not recovered. Run openstack wharfinger recovery show."
      - alert: WharfingerRecoveryPaused
        expr: max(wharfinger_audit_findings{kind="recovery_paused"}) > 0
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: Automatic recovery is still paused.
      - alert: WharfingerFenceFailed
        expr: max by (state) (wharfinger_fences{state=~"failed|contradicted"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "The fence of {{ $value }} host(s) is {{ $labels.state }}. Run openstack wharfinger fence list."
      # The delay is long enough for two audits.
      - alert: WharfingerBooksUnbalanced
        expr: max by (kind) (wharfinger_audit_findings{kind!~"silent_host|fence_failed|awaiting_release|recovery_paused"}) > 0
        for: 12m
        labels: {severity: critical}
        annotations:
          summary: "The audit has {{ $value }} finding(s) of kind {{ $labels.kind }}. Run openstack wharfinger audit."
      - alert: WharfingerClaimsNotReleased
        expr: max(wharfinger_audit_findings{kind="awaiting_release"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} claim(s) wait for a host to remove their guests. Run openstack wharfinger audit."
      # Operations that copy disks have a higher threshold.
      - alert: WharfingerOperationSlow
        expr: >
          max by (kind) (wharfinger_oldest_operation_age_seconds{kind!~"resize|migrate|live-migrate|snapshot|shelve|offload"}) > 1800
          or max by (kind) (wharfinger_oldest_operation_age_seconds) > 7200
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            A {{ $labels.kind }} has run for {{ $value | humanizeDuration }}. Run openstack wharfinger operation list.
      - alert: WharfingerOperationsFailing
        expr: >
          sum by (kind) (increase(wharfinger_operations_total{result="failed"}[15m]))
          / sum by (kind) (increase(wharfinger_operations_total[15m])) > 0.2
          and sum by (kind) (increase(wharfinger_operations_total{result="failed"}[15m])) >= 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the {{ $labels.kind }} operations fail."
      - alert: WharfingerConductorsBehind
        expr: max(wharfinger_queue_delay_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Work has waited {{ $value | humanizeDuration }} for a conductor."
      - alert: WharfingerSchedulingSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(wharfinger_scheduling_seconds_bucket[10m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 10% of the scheduler's calls take more than 2.5 s.
      - alert: WharfingerCapacityLow
        expr: max by (cell, resource_class) (wharfinger_capacity_used / wharfinger_capacity) > 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.resource_class }} in {{ $labels.cell }} is used."
