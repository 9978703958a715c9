# promtool test rules alerts_test.yml. Samples are a minute apart, and a check with no exp_alerts expects silence.
rule_files: [alerts.yml]

tests:
  - name: Lag that keeps growing fires, counted once however many hosts report it
    interval: 1m
    input_series:
      - series: kafkasup_lag_records{group="shop", instance="a", topic="orders", partition="0"}
        values: 1000+100x40
      - series: kafkasup_lag_records{group="shop", instance="b", topic="orders", partition="0"}
        values: 1000+100x40
      - series: kafkasup_lag_records{group="shop", instance="a", topic="orders", partition="1"}
        values: 500x40
      # Small, although two hosts' reports add up to more than the threshold.
      - series: kafkasup_lag_records{group="shop", instance="a", topic="small", partition="0"}
        values: 600+5x40
      - series: kafkasup_lag_records{group="shop", instance="b", topic="small", partition="0"}
        values: 600+5x40
      # Large but shrinking, large but level, and one burst.
      - series: kafkasup_lag_records{group="shop", instance="a", topic="shrinking", partition="0"}
        values: 90000-100x40
      - series: kafkasup_lag_records{group="shop", instance="a", topic="level", partition="0"}
        values: 90000x40
      - series: kafkasup_lag_records{group="shop", instance="a", topic="burst", partition="0"}
        values: 0x12 90000-100x28
    alert_rule_test:
      - {alertname: KafkasupLagGrowing, eval_time: 10m}
      - alertname: KafkasupLagGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {group: shop, topic: orders, severity: warning}
            exp_annotations:
              summary: shop is 4.5k records behind on orders, and rising.
              command: kafkasup lag
              runbook: docs/runbook.md#lag-grows

  - name: A held commit fires, and calls that each take the whole handler_timeout do not
    interval: 1m
    input_series:
      - series: kafkasup_commit_held_seconds{group="shop", instance="a", topic="orders", partition="3"}
        values: 0+60x10
      - series: kafkasup_commit_held_seconds{group="shop", instance="a", topic="orders", partition="4"}
        values: 0+60x4 0+60x4
    alert_rule_test:
      - {alertname: KafkasupCommitHeld, eval_time: 5m}
      - alertname: KafkasupCommitHeld
        eval_time: 9m
        exp_alerts:
          - exp_labels: {group: shop, instance: a, topic: orders, partition: 3, severity: critical}
            exp_annotations:
              summary: One record holds back orders[3] on a.
              command: kafkasup status
              runbook: docs/runbook.md#one-partition-is-stuck

  - name: A host that stays down fires, and a restart or another job does not
    interval: 1m
    input_series:
      - series: up{instance="a", job="kafkasup"}
        values: 1 0x5
      - series: up{instance="b", job="kafkasup"}
        values: 1 0 1 1 1 0
      - series: up{instance="c", job="node"}
        values: 0x5
    alert_rule_test:
      - {alertname: KafkasupDown, eval_time: 2m}
      - alertname: KafkasupDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: kafkasup, instance: a, severity: warning}
            exp_annotations:
              summary: a does not answer.
              command: kafkasup check
              runbook: docs/runbook.md#a-worker-keeps-dying

  - name: A group fires when its last host goes, and not while one is left
    interval: 1m
    input_series:
      - series: kafkasup_healthy{group="shop", instance="a"}
        values: 1x5 stale
      - series: kafkasup_healthy{group="shop", instance="b"}
        values: 1x20 stale
      - series: kafkasup_healthy{group="mail", instance="c"}
        values: 0x120
    alert_rule_test:
      - {alertname: KafkasupGroupGone, eval_time: 24m}
      - alertname: KafkasupGroupGone
        eval_time: 2h
        exp_alerts:
          - exp_labels: {group: shop, severity: critical}
            exp_annotations:
              summary: No host of shop answers.
              command: kafkasup check
              runbook: docs/runbook.md#a-worker-keeps-dying

  - name: Lasting ill health fires, and a moment of it does not
    interval: 1m
    input_series:
      - series: kafkasup_healthy{group="shop", instance="a"}
        values: 1 0x5
      - series: kafkasup_healthy{group="shop", instance="b"}
        values: 1 0 1 1 1 0
    alert_rule_test:
      - {alertname: KafkasupUnhealthy, eval_time: 2m}
      - alertname: KafkasupUnhealthy
        eval_time: 5m
        exp_alerts:
          - exp_labels: {group: shop, instance: a, severity: critical}
            exp_annotations:
              summary: A process on a is frozen or keeps crashing.
              command: kafkasup status
              runbook: docs/runbook.md#a-worker-keeps-dying

  - name: Crashes and timeouts add up, and reloads or a single crash do not fire
    interval: 1m
    input_series:
      - series: kafkasup_restarts_total{group="shop", instance="a", cause="crash"}
        values: 0x15 1 2x30
      - series: kafkasup_restarts_total{group="shop", instance="a", cause="timeout"}
        values: 0x17 1 2x30
      - series: kafkasup_restarts_total{group="shop", instance="b", cause="reload"}
        values: 0+8x45
      - series: kafkasup_restarts_total{group="shop", instance="b", cause="crash"}
        values: 0x15 1x30
    alert_rule_test:
      - {alertname: KafkasupWorkersCrashing, eval_time: 17m}
      - alertname: KafkasupWorkersCrashing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {group: shop, instance: a, severity: warning}
            exp_annotations:
              summary: Workers on a keep crashing or timing out.
              command: kafkasup status
              runbook: docs/runbook.md#a-worker-keeps-dying
      - {alertname: KafkasupWorkersCrashing, eval_time: 40m}

  - name: Workers that never get to run fire, and a slow start does not
    interval: 1m
    input_series:
      - series: kafkasup_workers{group="shop", instance="a", state="waiting"}
        values: 2x20
      - series: kafkasup_workers{group="shop", instance="b", state="joining"}
        values: 2x4 0x16
      - series: kafkasup_workers{group="shop", instance="b", state="running"}
        values: 0x4 2x16
    alert_rule_test:
      - {alertname: KafkasupWorkersWaiting, eval_time: 10m}
      - alertname: KafkasupWorkersWaiting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {group: shop, instance: a, severity: warning}
            exp_annotations:
              summary: Workers on a are waiting for their hooks, the group, a broker or a topic.
              command: kafkasup status
              runbook: docs/runbook.md#lag-grows

  - name: A rebalance every five minutes fires, and a rolling restart of a large group does not
    interval: 1m
    input_series:
      - series: kafkasup_rebalances_total{group="shop", instance="a"}
        values: 0x4 1x4 2x4 3x4 4x4 5x4 6x4 7x4 8x4
      - series: kafkasup_rebalances_total{group="mail", instance="b"}
        values: 0+64x15 960x30
    alert_rule_test:
      - {alertname: KafkasupRebalancesRepeat, eval_time: 30m}
      - alertname: KafkasupRebalancesRepeat
        eval_time: 40m
        exp_alerts:
          - exp_labels: {group: shop, severity: warning}
            exp_annotations:
              summary: shop keeps rebalancing.
              command: kafkasup status
              runbook: docs/runbook.md#rebalances-repeat

  - name: Dead letters add up over hosts, and old ones do not count
    interval: 1m
    input_series:
      - series: kafkasup_records_total{group="shop", instance="a", outcome="dead_lettered"}
        values: 0x60 7x70
      - series: kafkasup_records_total{group="shop", instance="b", outcome="dead_lettered"}
        values: 0x70 7x60
      - series: kafkasup_records_total{group="mail", instance="c", outcome="dead_lettered"}
        values: 500x130
      - series: kafkasup_records_total{group="mail", instance="c", outcome="handled"}
        values: 0+900x130
    alert_rule_test:
      - {alertname: KafkasupDeadLetters, eval_time: 65m}
      - alertname: KafkasupDeadLetters
        eval_time: 75m
        exp_alerts:
          - exp_labels: {group: shop, severity: warning}
            exp_annotations:
              summary: shop keeps writing dead letters.
              command: kafkasup dlq list --since -1h
              runbook: docs/runbook.md#dead-letters-pile-up
      - {alertname: KafkasupDeadLetters, eval_time: 130m}

  - name: A reset fires for an hour, and not again after a gap in the scrapes
    interval: 1m
    input_series:
      - series: kafkasup_offset_resets_total{group="shop", instance="a"}
        values: 0x10 1x80 stale _x20 1x70
    alert_rule_test:
      - {alertname: KafkasupOffsetReset, eval_time: 5m}
      - alertname: KafkasupOffsetReset
        eval_time: 15m
        exp_alerts:
          - exp_labels: {group: shop, instance: a, severity: critical}
            exp_annotations:
              summary: A position of shop was gone. The log of a says what was skipped.
              command: kafkasup lag
              runbook: docs/runbook.md#lag-grows
      - {alertname: KafkasupOffsetReset, eval_time: 165m}

  - name: A reset before the first scrape fires too
    interval: 1m
    input_series:
      - series: kafkasup_offset_resets_total{group="shop", instance="a"}
        values: _x10 1x80
    alert_rule_test:
      - {alertname: KafkasupOffsetReset, eval_time: 5m}
      - alertname: KafkasupOffsetReset
        eval_time: 15m
        exp_alerts:
          - exp_labels: {group: shop, instance: a, severity: critical}
            exp_annotations:
              summary: A position of shop was gone. The log of a says what was skipped.
              command: kafkasup lag
              runbook: docs/runbook.md#lag-grows
      - {alertname: KafkasupOffsetReset, eval_time: 80m}

  - name: Commits that keep failing fire, and those of one rebalance do not
    interval: 1m
    input_series:
      - series: kafkasup_commits_total{group="shop", instance="a", outcome="failed"}
        values: 0+2x15
      - series: kafkasup_commits_total{group="shop", instance="b", outcome="failed"}
        values: 0x10 40x5
      - series: kafkasup_commits_total{group="shop", instance="b", outcome="ok"}
        values: 0+60x15
    alert_rule_test:
      - {alertname: KafkasupCommitsFailing, eval_time: 8m}
      - alertname: KafkasupCommitsFailing
        eval_time: 13m
        exp_alerts:
          - exp_labels: {group: shop, instance: a, severity: warning}
            exp_annotations:
              summary: Commits from a keep failing.
              command: kafkasup status
              runbook: docs/runbook.md#rebalances-repeat

  - name: An outage fires, and a broker's restart does not
    interval: 1m
    input_series:
      - series: kafkasup_broker_up{group="shop", instance="a"}
        values: 1 0x10
      - series: kafkasup_broker_up{group="shop", instance="b"}
        values: 1x6 0x3
    alert_rule_test:
      - {alertname: KafkasupBrokerUnreachable, eval_time: 4m}
      - alertname: KafkasupBrokerUnreachable
        eval_time: 10m
        exp_alerts:
          - exp_labels: {group: shop, instance: a, severity: critical}
            exp_annotations:
              summary: a cannot read the lag of shop from the broker.
              command: kafkasup check
              runbook: docs/runbook.md#lag-grows

  - name: An hour's pause fires in spite of a restart, and a shorter one does not
    interval: 1m
    input_series:
      - series: kafkasup_partition_paused{group="shop", instance="a", topic="orders", partition="0"}
        values: 1x30 stale _ 1x35
      - series: kafkasup_partition_paused{group="shop", instance="a", topic="orders", partition="1"}
        values: 0x65
      - series: kafkasup_partition_paused{group="shop", instance="a", topic="refunds", partition="0"}
        values: 1x45 0x20
    alert_rule_test:
      - {alertname: KafkasupPauseForgotten, eval_time: 55m}
      - alertname: KafkasupPauseForgotten
        eval_time: 65m
        exp_alerts:
          - exp_labels: {group: shop, instance: a, topic: orders, severity: warning}
            exp_annotations:
              summary: orders is still paused on a.
              command: kafkasup resume orders
              runbook: docs/runbook.md#one-partition-is-stuck

  - name: An old row fires, and an outbox that keeps up does not
    interval: 1m
    input_series:
      - series: kafkasup_outbox_oldest_row_seconds{group="shop", instance="a", outbox="default"}
        values: 0+60x10
      - series: kafkasup_outbox_oldest_row_seconds{group="shop", instance="a", outbox="group:shop"}
        values: 1x10
    alert_rule_test:
      - {alertname: KafkasupOutboxStuck, eval_time: 4m}
      - alertname: KafkasupOutboxStuck
        eval_time: 7m
        exp_alerts:
          - exp_labels: {group: shop, outbox: default, severity: critical}
            exp_annotations:
              summary: A row of outbox default has waited for over 5 minutes.
              command: kafkasup status --all-hosts -g shop
              runbook: docs/runbook.md#lag-grows
