# Alerts for Prometheus. Skerry's docs/monitoring.md says what to do about each.
groups:
  - name: skerry-service
    rules:
      - alert: SkerryProcessDown
        expr: up{job="skerry"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
      - alert: SkerryCreatesFailing
        expr: |
          sum(rate(skerry_creates_total{outcome="unavailable"}[5m]))
            / sum(rate(skerry_creates_total{outcome=~"created|unavailable"}[5m])) > 0.05
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No region can take {{ $value | humanizePercentage }} of creates"
      - alert: SkerryCreatesSlow
        expr: histogram_quantile(0.9, sum by (region, le) (rate(skerry_create_seconds_bucket[10m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One create in ten takes {{ $value | humanizeDuration }} or more in {{ $labels.region }}"
      - alert: SkerryRequestsFailing
        expr: |
          sum by (process, kind) (rate(skerry_requests_total{kind=~"api|sandbox", code=~"500|503"}[5m]))
            / sum by (process, kind) (rate(skerry_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.process }} fails {{ $value | humanizePercentage }} of {{ $labels.kind }} requests"
      - alert: SkerryRegionUnhealthy
        expr: max by (region) (skerry_region_healthy) == 0 unless on (region) skerry_region_draining == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No gateway sends creates to {{ $labels.region }}"
      - alert: SkerryGatewayCutOff
        expr: skerry_region_healthy == 0 and on (region) skerry_region_healthy == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} finds {{ $labels.region }} unhealthy, and other gateways do not"

  - name: skerry-control-plane
    rules:
      - alert: SkerrySchedulerUnreachable
        expr: max by (region, scheduler) (skerry_scheduler_reachable) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No gateway reaches {{ $labels.scheduler }}"
      - alert: SkerryRegionHasNoLeader
        expr: max by (region) (skerry_raft_has_leader{group="region"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The schedulers of {{ $labels.region }} have no leader"
      - alert: SkerryFederationHasNoLeader
        expr: max(skerry_raft_has_leader{group="federation"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The federation has no leader"
      - alert: SkerryRegionQuorumAtRisk
        expr: |
          count by (region) (skerry_raft_voters{group="region"})
            < max by (region) (skerry_raft_voters{group="region"})
          and count by (region) (skerry_raft_voters{group="region"}) - 1
            <= max by (region) (skerry_raft_voters{group="region"}) / 2
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.region }} cannot lose another scheduler"
      - alert: SkerryFederationQuorumAtRisk
        expr: |
          count(skerry_raft_voters{group="federation"}) < max(skerry_raft_voters{group="federation"})
          and count(skerry_raft_voters{group="federation"}) - 1 <= max(skerry_raft_voters{group="federation"}) / 2
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The federation cannot lose another voter"
      - alert: SkerryFrequentElections
        expr: max by (group, region) (changes(skerry_raft_term[15m])) > 6
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.group }} group keeps electing, as seen in {{ $labels.region }}"
      - alert: SkerryCommitsSlow
        expr: histogram_quantile(0.9, sum by (region, le) (rate(skerry_raft_commit_seconds_bucket{group="region"}[10m]))) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One commit in ten takes {{ $value | humanizeDuration }} or more in {{ $labels.region }}"
      - alert: SkerryDirectoryStale
        expr: skerry_directory_age_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} has not heard from the federation for {{ $value | humanizeDuration }}"
      - alert: SkerryCertificateExpiring
        expr: skerry_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The certificate of {{ $labels.process }} runs out within 14 days"
      - alert: SkerryPublicCertificateExpiring
        expr: skerry_public_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The public certificate of {{ $labels.process }} is missing, or runs out within 7 days"
      - alert: SkerryUpgradeUnfinished
        expr: count(count by (release) (skerry_build_info)) > 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} releases are running"

  - name: skerry-sandboxes
    rules:
      - alert: SkerryLeaseLost
        expr: max by (region) (skerry_region_lease_seconds) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.region }} has no lease, so its durable sandboxes are frozen"
      - alert: SkerryDurableUnprotected
        expr: max by (region) (skerry_durable_sandboxes{protection="none"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} durable sandboxes in {{ $labels.region }} have no standby"
      - alert: SkerryCheckpointsLate
        expr: max by (region) (skerry_checkpoints_late) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} durable sandboxes in {{ $labels.region }} are behind with their checkpoints"
      - alert: SkerrySandboxesStuck
        expr: max by (region) (skerry_sandboxes_stuck) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.region }} cannot move or restore {{ $value }} sandboxes"
      - alert: SkerrySandboxesLost
        expr: max by (region) (skerry_incidents_last_hour{kind="lost"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.region }} has lost {{ $value }} sandboxes in the last hour"
      - alert: SkerrySandboxesRewound
        expr: max by (region) (skerry_incidents_last_hour{kind="rewound"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} sandboxes of {{ $labels.region }} have gone back in time in the last hour"
      - alert: SkerrySandboxesUnreachable
        expr: max by (region) (skerry_sandboxes_unreachable) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} sandboxes of {{ $labels.region }} wait for a node that is silent"
      - alert: SkerryRegionHeld
        expr: max by (region) (skerry_region_held) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The record of {{ $labels.region }} has gone back in time, and it serves nothing"
      - alert: SkerryVolumesAtRisk
        expr: max by (region, kind) (skerry_volume_problems{kind!="lost_writes"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} volumes of {{ $labels.region }} have the problem {{ $labels.kind }}"
      - alert: SkerryVolumesRewound
        expr: max by (region) (skerry_volume_problems{kind="lost_writes"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} volumes of {{ $labels.region }} have come back from their copies, and may have lost writes"
      - alert: SkerryRegionFailedOver
        expr: sum by (region) (increase(skerry_sandboxes_recovered_total{cause="region_lost"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.region }} has taken over sandboxes from another region"

  - name: skerry-nodes
    rules:
      - alert: SkerryNodeUnreachable
        expr: max by (region) (skerry_nodes{state="unreachable"}) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} nodes of {{ $labels.region }} are silent"
      - alert: SkerryNodeRefused
        expr: skerry_node_admitted == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} has not joined its region's store"
      - alert: SkerryNodeUnderPressure
        expr: skerry_node_pressure == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} takes no sandboxes, for lack of memory or disk"
      - alert: SkerryGPUsOutOfService
        expr: skerry_node_gpu_problem == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} cannot give out some of its GPUs"
      - alert: SkerrySandboxesStalled
        expr: skerry_node_stalled_machines > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} sandboxes stand still on {{ $labels.process }} until it has room"
      - alert: SkerryRegionNearlyFull
        expr: sum by (region) (skerry_node_memory_free_bytes) / sum by (region) (skerry_node_memory_bytes) < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.region }} has {{ $value | humanizePercentage }} of its memory left"
      - alert: SkerryDiskLow
        expr: skerry_node_disk_free_bytes / skerry_node_disk_bytes < 0.1 or skerry_node_disk_free_bytes < 2 * 1024 ^ 3
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.process }} is running out of disk"
      - alert: SkerryPoolEmpty
        expr: |
          sum by (region, template) (max_over_time(skerry_pool_warm[10m])) == 0
          and sum by (region, template) (skerry_pool_size) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.region }} has had no warm sandbox of {{ $labels.template }} for a long time"
      - alert: SkerryTemplateFailing
        expr: skerry_templates_failing{template!="_tenants"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} cannot prepare {{ $labels.template }}"
      - alert: SkerryStoreErrors
        expr: |
          sum by (region) (rate(skerry_store_errors_total[5m]))
            / sum by (region) (rate(skerry_store_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to the store of {{ $labels.region }} fail"
      - alert: SkerryEgressNearlyFull
        expr: skerry_egress_connections / skerry_egress_connections_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} carries {{ $value | humanizePercentage }} of the connections that it can"
