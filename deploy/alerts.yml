# Prometheus alert rules for agenthost. Name this file under `rule_files`, and see docs/deployment.md.
# Gauges that come from the database are the same on each instance, so those rules take the maximum of a job.
groups:
  - name: agenthost
    rules:
      - alert: AgenthostAbsent
        expr: absent(agenthost_database_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No instance of agenthost answers Prometheus.
          description: Check the web processes, and that the scrape sends AGENTHOST_METRICS_TOKEN.

      - alert: AgenthostDatabaseDown
        expr: agenthost_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read its database."
          description: It refuses requests. Its /readiness says why.

      - alert: AgenthostTurnsFailing
        # The second part keeps a few failures of a quiet agent from waking anyone.
        expr: |
          sum by (job, agent) (increase(agenthost_turns_total{status="failed"}[15m]))
            / sum by (job, agent) (increase(agenthost_turns_total[15m])) > 0.1
          and sum by (job, agent) (increase(agenthost_turns_total{status="failed"}[15m])) >= 5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the turns of {{ $labels.agent }} fail."
          description: The admin's list of failed turns has the causes.

      - alert: AgenthostNoWorker
        expr: max by (job) (agenthost_workers) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No worker is alive.
          description: Background turns, reviewers' decisions and webhooks wait until `agenthost worker` runs.

      - alert: AgenthostQueueStuck
        expr: max by (job) (agenthost_queue_age_seconds) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A background turn has waited {{ $value | humanizeDuration }} for a worker."
          description: The workers are full, or none serves its agent. It fails after AGENTHOST_QUEUE_SECONDS.

      - alert: AgenthostDecisionNotContinued
        expr: max by (job) (agenthost_waiting_decisions_age_seconds) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A reviewer decided {{ $value | humanizeDuration }} ago, and the session has not gone on."
          description: Usually no worker serves the version that asked. Run `agenthost preflight`.

      - alert: AgenthostLedgerLagging
        expr: max by (job) (agenthost_ledger_lag_entries) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The ledger lacks {{ $value }} audit entries."
          description: A restore now could undo erasures and revocations. Check AGENTHOST_LEDGER_URL's server.

      - alert: AgenthostLedgerDown
        expr: max by (job) (agenthost_ledger_down) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The ledger does not answer.
          description: Work goes on, and the ledger catches up once it is back.

      - alert: AgenthostPruningStale
        # A new database has never been pruned, so the first run gets half an hour.
        expr: time() - max by (job) (agenthost_prune_last_success_timestamp_seconds) > 6 * 3600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Pruning has not succeeded for over six hours.
          description: Retention and unfinished erasures wait. Check `agenthost beat`, and the admin's pruning page.

      - alert: AgenthostReviewOverdue
        expr: max by (job) (agenthost_waiting_reviews_age_seconds) > 24 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "An approval has waited {{ $value | humanizeDuration }} for a reviewer."
          description: Its user cannot go on meanwhile. See the admin's inbox, or `agenthost approvals list`.

      - alert: AgenthostWebhookFailing
        expr: max by (job) (agenthost_waiting_deliveries_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A webhook has not accepted an event for {{ $value | humanizeDuration }}."
          description: The admin's list of deliveries has each one's last result.

      - alert: AgenthostWebhookEventsLost
        expr: max by (job) (agenthost_failed_deliveries) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} events were given up in the last 24 hours."
          description: Mend the receiver, and then send them again with `agenthost webhooks resend`.
