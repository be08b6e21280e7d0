# Every node reports the same backlogs, so the rules take the maximum over nodes.
groups:
  - name: seshmagic
    rules:
      - alert: SeshMagicNodeDown
        expr: up{job="seshmagic"} == 0 or absent(up{job="seshmagic"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Hub node {{ $labels.instance }} cannot be scraped"

      - alert: SeshMagicDatabaseDown
        expr: seshmagic_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use PostgreSQL"

      - alert: SeshMagicBucketDown
        expr: seshmagic_bucket_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use the bucket: transcripts get 503"

      - alert: SeshMagicLedgerDown
        expr: seshmagic_ledger_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot copy the ledger: a restore could undo new deletions"

      - alert: SeshMagicRequestsFailing
        expr: >
          sum(rate(seshmagic_request_seconds_count{status=~"5..", route!="/readyz"}[5m]))
          / sum(rate(seshmagic_request_seconds_count{route!~"/readyz|/healthz|/metrics"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail"

      - alert: SeshMagicTenantThrottled
        expr: sum(rate(seshmagic_request_seconds_count{status="429"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A tenant keeps reaching its limits; the log has its tenant_id

      - alert: SeshMagicJobsLate
        expr: max by (tenant, kind) (seshmagic_job_lag_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} jobs of {{ $labels.tenant }} are {{ $value | humanizeDuration }} late"
          description: Check that a worker is running and reaches Redis, or add workers.

      - alert: SeshMagicJobsParked
        expr: max by (tenant, kind) (seshmagic_jobs_parked) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} jobs of {{ $labels.tenant }} kept failing"
          description: See `seshmagic jobs list` and the log, then run `seshmagic jobs retry`.

      - alert: SeshMagicReplicationStalled
        expr: max by (tenant, source, waiting_for) (seshmagic_replication_lag_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: "A revision from {{ $labels.source }} ({{ $labels.tenant }}) waits for {{ $labels.waiting_for }}"
          description: See `seshmagic audit report`.

      - alert: SeshMagicSourceSilent
        expr: max by (tenant, source) (seshmagic_source_silence_seconds) > 7 * 86400
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.source }} ({{ $labels.tenant }}) has been silent for a week"
          description: If it is gone for good, run `seshmagic sources retire`.

      - alert: SeshMagicErasureUnfinished
        expr: max by (tenant) (seshmagic_erasure_lag_seconds) > 86400
        labels: {severity: warning}
        annotations:
          summary: "An erasure of {{ $labels.tenant }} is a day old and not finished"
          description: "`seshmagic audit report` says who has yet to confirm it."
