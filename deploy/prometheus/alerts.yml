# The thresholds are starting points. alerts_test.yml shows when each alert fires, and when it must not.
groups:
  - name: kafkasup
    rules:
      # Every host of a group reports the lag of all partitions, hence the max.
      # `for` outlasts the window of deriv, so that a single burst does not fire.
      - alert: KafkasupLagGrowing
        expr: |
          sum by (group, topic) (max by (group, topic, partition) (kafkasup_lag_records)) > 1000
          and
          sum by (group, topic) (max by (group, topic, partition) (deriv(kafkasup_lag_records[10m]))) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} is {{ $value | humanize }} records behind on {{ $labels.topic }}, and rising."
          command: kafkasup lag
          runbook: docs/runbook.md#lag-grows

      # Above the default handler_timeout, 240 s, so that no single call fires it.
      - alert: KafkasupCommitHeld
        expr: kafkasup_commit_held_seconds > 300
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: One record holds back {{ $labels.topic }}[{{ $labels.partition }}] on {{ $labels.instance }}.
          command: kafkasup status
          runbook: docs/runbook.md#one-partition-is-stuck

      - alert: KafkasupDown
        expr: up{job="kafkasup"} == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          command: kafkasup check
          runbook: docs/runbook.md#a-worker-keeps-dying

      # With the last host goes the lag metric, and under service discovery `up` as well.
      - alert: KafkasupGroupGone
        expr: max by (group) (last_over_time(kafkasup_healthy[1d])) unless max by (group) (kafkasup_healthy)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No host of {{ $labels.group }} answers.
          command: kafkasup check
          runbook: docs/runbook.md#a-worker-keeps-dying

      - alert: KafkasupUnhealthy
        expr: kafkasup_healthy == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: A process on {{ $labels.instance }} is frozen or keeps crashing.
          command: kafkasup status
          runbook: docs/runbook.md#a-worker-keeps-dying

      - alert: KafkasupWorkersCrashing
        expr: sum by (group, instance) (increase(kafkasup_restarts_total{cause=~"crash|timeout"}[15m])) > 3
        labels:
          severity: warning
        annotations:
          summary: Workers on {{ $labels.instance }} keep crashing or timing out.
          command: kafkasup status
          runbook: docs/runbook.md#a-worker-keeps-dying

      # A misspelled topic is healthy and has no lag.
      - alert: KafkasupWorkersWaiting
        expr: sum by (group, instance) (kafkasup_workers{state=~"starting|joining|waiting"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Workers on {{ $labels.instance }} are waiting for their hooks, the group, a broker or a topic.
          command: kafkasup status
          runbook: docs/runbook.md#lag-grows

      # Each consumer counts each rebalance, so the count grows with the group. This asks how long they go on.
      - alert: KafkasupRebalancesRepeat
        expr: sum by (group) (increase(kafkasup_rebalances_total[10m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} keeps rebalancing."
          command: kafkasup status
          runbook: docs/runbook.md#rebalances-repeat

      - alert: KafkasupDeadLetters
        expr: sum by (group) (increase(kafkasup_records_total{outcome="dead_lettered"}[1h])) > 10
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} keeps writing dead letters."
          command: kafkasup dlq list --since -1h
          runbook: docs/runbook.md#dead-letters-pile-up

      # An offset that aged out during a long stop is reset before the first scrape. `increase` never sees the zero
      # before that, so the second half looks for a new series that starts above it.
      - alert: KafkasupOffsetReset
        expr: |
          increase(kafkasup_offset_resets_total[1h]) > 0
          or
          (kafkasup_offset_resets_total > 0 unless last_over_time(kafkasup_offset_resets_total[1h] offset 1h))
        labels:
          severity: critical
        annotations:
          summary: A position of {{ $labels.group }} was gone. The log of {{ $labels.instance }} says what was skipped.
          command: kafkasup lag
          runbook: docs/runbook.md#lag-grows

      # A few fail in any rebalance.
      - alert: KafkasupCommitsFailing
        expr: sum by (group, instance) (increase(kafkasup_commits_total{outcome="failed"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Commits from {{ $labels.instance }} keep failing.
          command: kafkasup status
          runbook: docs/runbook.md#rebalances-repeat

      - alert: KafkasupBrokerUnreachable
        expr: kafkasup_broker_up == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot read the lag of {{ $labels.group }} from the broker."
          command: kafkasup check
          runbook: docs/runbook.md#lag-grows

      # A pause outlives a restart, so the window keeps the hour from starting again.
      - alert: KafkasupPauseForgotten
        expr: max by (group, instance, topic) (max_over_time(kafkasup_partition_paused[5m])) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.topic }} is still paused on {{ $labels.instance }}."
          command: kafkasup resume {{ $labels.topic }}
          runbook: docs/runbook.md#one-partition-is-stuck

      - alert: KafkasupOutboxStuck
        expr: max by (group, outbox) (kafkasup_outbox_oldest_row_seconds) > 300
        labels:
          severity: critical
        annotations:
          summary: "A row of outbox {{ $labels.outbox }} has waited for over 5 minutes."
          command: kafkasup status --all-hosts -g {{ $labels.group }}
          runbook: docs/runbook.md#lag-grows
