# For `promtool test rules`. Each case lists all the alerts that it fires.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a sound deployment, whose users make mistakes and whose guests fail
    interval: 1m
    input_series:
      - {series: 'up{job="skerry"}', values: 1+0x27 0 1+0x12}
      - {series: 'up{job="other"}', values: 0+0x40}
      - {series: 'skerry_creates_total{outcome="created"}', values: 0+100x40}
      - {series: 'skerry_creates_total{outcome="unavailable"}', values: 0+1x40}
      - {series: 'skerry_creates_total{outcome="refused"}', values: 0+500x40}
      - {series: 'skerry_requests_total{process="g",kind="sandbox",code="5xx"}', values: 0+100x40}
      - {series: 'skerry_requests_total{process="g",kind="sandbox",code="502"}', values: 0+100x40}
      - {series: 'skerry_requests_total{process="g",kind="probe",code="503"}', values: 0+100x40}
      - {series: 'skerry_create_seconds_bucket{region="fra",le="0.01"}', values: 0+95x40}
      - {series: 'skerry_create_seconds_bucket{region="fra",le="5"}', values: 0+100x40}
      - {series: 'skerry_create_seconds_bucket{region="fra",le="+Inf"}', values: 0+100x40}
      - {series: 'skerry_raft_term{group="region",region="fra"}', values: 1+0x20 2 3 4+0x20}
      - {series: 'skerry_directory_age_seconds', values: 1+0x40}
      - {series: 'skerry_certificate_expiry_timestamp_seconds', values: 1728000+0x40}
      - {series: 'skerry_public_certificate_expiry_timestamp_seconds', values: 864000+0x40}
      - {series: 'skerry_region_lease_seconds{region="fra"}', values: 4+0x29 0 4+0x10}
      - {series: 'skerry_durable_sandboxes{region="fra",protection="confined"}', values: 9+0x40}
      - {series: 'skerry_sandboxes_lost_total{region="fra"}', values: 0+0x25 1+0x15}
      - {series: 'skerry_sandboxes_recovered_total{region="fra",cause="copy_lost"}', values: 0+1x40}
      - {series: 'skerry_pool_warm{region="fra",template="base"}', values: 0+0x24 1 0+0x15}
      - {series: 'skerry_pool_size{region="fra",template="base"}', values: 4+0x40}
      - {series: 'skerry_pool_warm{region="fra",template="rare"}', values: 0+0x40}
      - {series: 'skerry_pool_size{region="fra",template="rare"}', values: 0+0x40}
      - {series: 'skerry_templates_failing{template="_tenants"}', values: 1+0x40}
      - {series: 'skerry_node_disk_bytes', values: 1e11+0x40}
      - {series: 'skerry_node_disk_free_bytes', values: 2e10+0x40}
      - {series: 'skerry_store_errors_total{region="fra"}', values: 3+0x40}
      - {series: 'skerry_store_seconds_count{region="fra"}', values: 0+100x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []

  - name: groups that can bear a loss, or never could
    interval: 1m
    input_series:
      - {series: 'skerry_raft_voters{group="region",region="solo",process="s"}', values: 1+0x40}
      - {series: 'skerry_raft_voters{group="region",region="fra",process="f0"}', values: 5+0x40}
      - {series: 'skerry_raft_voters{group="region",region="fra",process="f1"}', values: 5+0x40}
      - {series: 'skerry_raft_voters{group="region",region="fra",process="f2"}', values: 5+0x40}
      - {series: 'skerry_raft_voters{group="region",region="fra",process="f3"}', values: 5+0x40}
      - {series: 'skerry_raft_voters{group="federation",region="a",process="a"}', values: 3+0x40}
      - {series: 'skerry_raft_voters{group="federation",region="b",process="b"}', values: 3+0x40}
      - {series: 'skerry_raft_voters{group="federation",region="c",process="c"}', values: 3+0x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []

  - name: a region that is drained
    interval: 1m
    input_series:
      - {series: 'skerry_region_healthy{process="g",region="fra"}', values: 0+0x40}
      - {series: 'skerry_region_draining{region="fra"}', values: 1+0x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []

  - name: a lost region
    interval: 1m
    input_series:
      - {series: 'up{job="skerry"}', values: 0+0x40}
      - {series: 'skerry_region_healthy{process="g",region="fra"}', values: 0+0x40}
      - {series: 'skerry_scheduler_reachable{region="fra",scheduler="f1"}', values: 0+0x40}
      - {series: 'skerry_raft_voters{group="federation",region="sjc",process="a"}', values: 3+0x40}
      - {series: 'skerry_raft_voters{group="federation",region="sin",process="b"}', values: 3+0x40}
      - {series: 'skerry_sandboxes_recovered_total{region="sin",cause="region_lost"}', values: 0+0x25 7+0x15}
      - {series: 'skerry_durable_sandboxes{region="sin",protection="none"}', values: 7+0x40}
      - {series: 'skerry_sandboxes_stuck{region="sin"}', values: 2+0x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SkerryProcessDown"}', value: 1}
          - {labels: '{alertname="SkerryRegionUnhealthy"}', value: 1}
          - {labels: '{alertname="SkerrySchedulerUnreachable"}', value: 1}
          - {labels: '{alertname="SkerryFederationQuorumAtRisk"}', value: 1}
          - {labels: '{alertname="SkerryRegionFailedOver"}', value: 1}
          - {labels: '{alertname="SkerryDurableUnprotected"}', value: 1}
          - {labels: '{alertname="SkerrySandboxesStuck"}', value: 1}

  - name: one gateway loses a region
    interval: 1m
    input_series:
      - {series: 'skerry_region_healthy{process="g1",region="fra"}', values: 0+0x40}
      - {series: 'skerry_region_healthy{process="g2",region="fra"}', values: 1+0x40}
      - {series: 'skerry_scheduler_reachable{process="g1",scheduler="f1"}', values: 0+0x40}
      - {series: 'skerry_scheduler_reachable{process="g2",scheduler="f1"}', values: 1+0x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SkerryGatewayCutOff"}', value: 1}

  - name: no majority anywhere
    interval: 1m
    input_series:
      - {series: 'skerry_raft_has_leader{group="region",region="fra"}', values: 0+0x40}
      - {series: 'skerry_raft_has_leader{group="federation",region="fra"}', values: 0+0x40}
      - {series: 'skerry_raft_voters{group="region",region="fra",process="f1"}', values: 3+0x40}
      - {series: 'skerry_directory_age_seconds', values: 0+60x40}
      - {series: 'skerry_region_lease_seconds{region="sin"}', values: 0+0x40}
      - {series: 'skerry_creates_total{outcome="unavailable"}', values: 0+5x40}
      - {series: 'skerry_requests_total{process="g",kind="api",code="503"}', values: 0+5x40}
      - {series: 'skerry_requests_total{process="g",kind="api",code="2xx"}', values: 0+50x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SkerryRegionHasNoLeader"}', value: 1}
          - {labels: '{alertname="SkerryFederationHasNoLeader"}', value: 1}
          - {labels: '{alertname="SkerryRegionQuorumAtRisk"}', value: 1}
          - {labels: '{alertname="SkerryDirectoryStale"}', value: 1}
          - {labels: '{alertname="SkerryLeaseLost"}', value: 1}
          - {labels: '{alertname="SkerryCreatesFailing"}', value: 1}
          - {labels: '{alertname="SkerryRequestsFailing"}', value: 1}

  - name: a slow disk under the schedulers
    interval: 1m
    input_series:
      - {series: 'skerry_raft_commit_seconds_bucket{group="region",region="fra",le="0.1"}', values: 0+50x40}
      - {series: 'skerry_raft_commit_seconds_bucket{group="region",region="fra",le="1"}', values: 0+100x40}
      - {series: 'skerry_raft_commit_seconds_bucket{group="region",region="fra",le="+Inf"}', values: 0+100x40}
      - {series: 'skerry_create_seconds_bucket{region="fra",le="2.5"}', values: 0+50x40}
      - {series: 'skerry_create_seconds_bucket{region="fra",le="5"}', values: 0+100x40}
      - {series: 'skerry_create_seconds_bucket{region="fra",le="+Inf"}', values: 0+100x40}
      - {series: 'skerry_raft_term{group="region",region="fra"}', values: 0+1x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SkerryCommitsSlow"}', value: 1}
          - {labels: '{alertname="SkerryCreatesSlow"}', value: 1}
          - {labels: '{alertname="SkerryFrequentElections"}', value: 1}

  - name: a lost node, whose load fills the others
    interval: 1m
    input_series:
      - {series: 'skerry_nodes{region="fra",state="unreachable"}', values: 1+0x40}
      - {series: 'skerry_incidents_last_hour{region="fra",kind="lost"}', values: 0+0x25 1+0x15}
      - {series: 'skerry_node_memory_bytes{region="fra"}', values: 100+0x40}
      - {series: 'skerry_node_memory_free_bytes{region="fra"}', values: 5+0x40}
      - {series: 'skerry_pool_warm{region="fra",template="base"}', values: 0+0x40}
      - {series: 'skerry_pool_size{region="fra",template="base"}', values: 4+0x40}
      - {series: 'skerry_egress_connections', values: 90+0x40}
      - {series: 'skerry_egress_connections_limit', values: 100+0x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SkerryNodeUnreachable"}', value: 1}
          - {labels: '{alertname="SkerrySandboxesLost"}', value: 1}
          - {labels: '{alertname="SkerryRegionNearlyFull"}', value: 1}
          - {labels: '{alertname="SkerryPoolEmpty"}', value: 1}
          - {labels: '{alertname="SkerryEgressNearlyFull"}', value: 1}

  - name: work that is lost, or could be
    interval: 1m
    input_series:
      - {series: 'skerry_incidents_last_hour{region="fra",kind="lost"}', values: 0+0x40}
      - {series: 'skerry_incidents_last_hour{region="fra",kind="rewound"}', values: 0+0x25 1+0x15}
      - {series: 'skerry_sandboxes_unreachable{region="fra"}', values: 3+0x40}
      - {series: 'skerry_region_held{region="sin"}', values: 1+0x40}
      - {series: 'skerry_volume_problems{region="fra",kind="behind"}', values: 1+0x40}
      - {series: 'skerry_volume_problems{region="fra",kind="lost_writes"}', values: 1+0x40}
      - {series: 'skerry_node_pressure{process="n1"}', values: 1+0x40}
      - {series: 'skerry_node_gpu_problem{process="n1"}', values: 1+0x40}
      - {series: 'skerry_node_stalled_machines{process="n1"}', values: 2+0x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SkerrySandboxesRewound"}', value: 1}
          - {labels: '{alertname="SkerrySandboxesUnreachable"}', value: 1}
          - {labels: '{alertname="SkerryRegionHeld"}', value: 1}
          - {labels: '{alertname="SkerryVolumesAtRisk"}', value: 1}
          - {labels: '{alertname="SkerryVolumesRewound"}', value: 1}
          - {labels: '{alertname="SkerryNodeUnderPressure"}', value: 1}
          - {labels: '{alertname="SkerryGPUsOutOfService"}', value: 1}
          - {labels: '{alertname="SkerrySandboxesStalled"}', value: 1}

  - name: a broken store
    interval: 1m
    input_series:
      - {series: 'skerry_store_errors_total{region="fra"}', values: 0+5x40}
      - {series: 'skerry_store_seconds_count{region="fra"}', values: 0+5x40}
      - {series: 'skerry_checkpoints_late{region="fra"}', values: 3+0x40}
      - {series: 'skerry_node_admitted', values: 0+0x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SkerryStoreErrors"}', value: 1}
          - {labels: '{alertname="SkerryCheckpointsLate"}', value: 1}
          - {labels: '{alertname="SkerryNodeRefused"}', value: 1}

  - name: a small disk that is nearly full
    interval: 1m
    input_series:
      - {series: 'skerry_node_disk_bytes', values: 8e9+0x40}
      - {series: 'skerry_node_disk_free_bytes', values: 1e9+0x40}
      - {series: 'skerry_templates_failing{template="base"}', values: 1+0x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SkerryDiskLow"}', value: 1}
          - {labels: '{alertname="SkerryTemplateFailing"}', value: 1}

  - name: certificates that were not renewed
    interval: 1m
    input_series:
      - {series: 'skerry_certificate_expiry_timestamp_seconds', values: 864000+0x40}
      - {series: 'skerry_public_certificate_expiry_timestamp_seconds', values: 0+0x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SkerryCertificateExpiring"}', value: 1}
          - {labels: '{alertname="SkerryPublicCertificateExpiring"}', value: 1}

  - name: an upgrade that is under way
    interval: 1m
    input_series:
      - {series: 'skerry_build_info{release="1"}', values: 1+0x40}
      - {series: 'skerry_build_info{release="2"}', values: 1+0x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []

  - name: an upgrade that was left
    interval: 1m
    input_series:
      - {series: 'skerry_build_info{release="1"}', values: 1+0x400}
      - {series: 'skerry_build_info{release="2"}', values: 1+0x400}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 370m
        exp_samples:
          - {labels: '{alertname="SkerryUpgradeUnfinished"}', value: 1}
