# Written by hack/wrap-rules from rules.yaml. Edit that file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tidegate
  namespace: tidegate-system
  labels: {app.kubernetes.io/name: tidegate}
spec:
  groups:
  - name: tidegate-health
    rules:
    - alert: TidegateNoLeader
      expr: absent(tidegate_leader == 1)
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: No Tidegate controller is leading.
        description: No managed MPIJob is admitted, placed or resized. Those that run carry on.
        runbook_url: docs/runbook.md#tidegatenoleader
    - alert: TidegateStaleView
      expr: tidegate_view_fresh == 0 and tidegate_leader == 1
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: Tidegate's leader has a stale view of the cluster.
        description: Controller {{ $labels.instance }} admits nothing until its watches recover.
        runbook_url: docs/runbook.md#tidegatestaleview
    - alert: TidegateStaleStandby
      expr: tidegate_view_fresh == 0 and tidegate_leader == 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Tidegate's standby has a stale view of the cluster.
        description: Controller {{ $labels.instance }} could not take over from the leader.
        runbook_url: docs/runbook.md#tidegatestalestandby
    - alert: TidegateApiErrors
      expr: |
        sum by (verb) (rate(tidegate_api_errors_total{code!~"404|409|410"}[10m]))
          / sum by (verb) (rate(tidegate_api_requests_total[10m])) > 0.1
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Tidegate's requests to the API server are failing.
        description: Of its {{ $labels.verb }} requests, {{ $value | humanizePercentage }} fail.
        runbook_url: docs/runbook.md#tidegateapierrors
    - alert: TidegateControllerFaults
      expr: sum(increase(tidegate_controller_faults_total[15m])) > 0
      labels: {severity: warning}
      annotations:
        summary: Tidegate's controller has met a bug.
        description: It has recovered, but leaves the job or queue behind the error alone. Its log names it.
        runbook_url: docs/runbook.md#tidegatecontrollerfaults
    - alert: TidegateUsageNotRecorded
      expr: sum(increase(tidegate_usage_record_failures_total[5m])) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Tidegate cannot write its usage records.
        description: Jobs are not affected. The usage since the last record is lost if the leader stops.
        runbook_url: docs/runbook.md#tidegateusagenotrecorded
    - alert: TidegateWebhooksDown
      expr: absent(tidegate_certificate_expiry_timestamp_seconds) unless on () tidegate_observing == 1
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: No Tidegate webhook replica is up.
        description: Managed MPIJobs cannot be created or edited, and their pods cannot be created.
        runbook_url: docs/runbook.md#tidegatewebhooksdown
    - alert: TidegateWebhooksUnreachable
      expr: |
        sum by (name) (rate(apiserver_admission_webhook_rejection_count{
          name=~".+[.]tidegate[.]io", error_type="calling_webhook_error"}[5m])) > 0
      for: 10m
      labels: {severity: critical}
      annotations:
        summary: The API server cannot call Tidegate's webhooks.
        description: Calls to {{ $labels.name }} keep failing, so the writes behind them are refused.
        runbook_url: docs/runbook.md#tidegatewebhooksunreachable
    - alert: TidegateWebhooksFailing
      expr: |
        sum by (webhook) (rate(tidegate_webhook_reviews_total{result="error"}[5m]))
          / sum by (webhook) (rate(tidegate_webhook_reviews_total[5m])) > 0.25
      for: 10m
      labels: {severity: critical}
      annotations:
        summary: Tidegate's webhooks are failing.
        description: Of the reviews by {{ $labels.webhook }}, {{ $value | humanizePercentage }} end in an error.
        runbook_url: docs/runbook.md#tidegatewebhooksfailing
    - alert: TidegateCertificateExpiring
      expr: min(tidegate_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
      for: 1h
      labels: {severity: warning}
      annotations:
        summary: Tidegate's webhook certificate has not been renewed.
        description: It has {{ $value | humanizeDuration }} left.
        runbook_url: docs/runbook.md#tidegatecertificateexpiring
    - alert: TidegateCertificateExpiring
      expr: min(tidegate_certificate_expiry_timestamp_seconds > 0) - time() < 86400
      labels: {severity: critical}
      annotations:
        summary: Tidegate's webhook certificate has less than a day left.
        description: Once it has expired, managed MPIJobs and their pods are refused.
        runbook_url: docs/runbook.md#tidegatecertificateexpiring
  - name: tidegate-queues
    rules:
    - alert: TidegateJobStarved
      expr: max by (queue) (tidegate_starved_jobs) > 0
      for: 2h
      labels: {severity: warning}
      annotations:
        summary: A job that could fit has waited far past reserveAfter.
        description: 'Starved jobs in queue {{ $labels.queue }}: {{ $value }}.'
        runbook_url: docs/runbook.md#tidegatejobstarved
    - alert: TidegateIdleWhileWaiting
      expr: max by (pool) (tidegate_idle_while_waiting) / (max by (pool) (tidegate_pool_capacity) > 0) > 0.2
      for: 1h
      labels: {severity: warning}
      annotations:
        summary: GPUs are idle while jobs wait for them.
        description: Pool {{ $labels.pool }} is {{ $value | humanizePercentage }} idle.
        runbook_url: docs/runbook.md#tidegateidlewhilewaiting
    - alert: TidegateGangStuck
      expr: max by (queue) (tidegate_stuck_gangs) > 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: An admitted gang does not start.
        description: 'Stuck gangs in queue {{ $labels.queue }}: {{ $value }}.'
        runbook_url: docs/runbook.md#tidegategangstuck
    - alert: TidegateDrainStuck
      expr: max by (queue) (tidegate_stuck_pods) > 0
      for: 10m
      labels: {severity: warning}
      annotations:
        summary: A terminating pod does not go.
        description: 'Stuck pods that hold GPUs in queue {{ $labels.queue }}: {{ $value }}.'
        runbook_url: docs/runbook.md#tidegatedrainstuck
    - alert: TidegateNodeFailing
      expr: max by (node) (tidegate_node_failing) > 0
      for: 2m
      labels: {severity: warning}
      annotations:
        summary: A node that is ready fails the jobs that are sent to it.
        description: Node {{ $labels.node }} has failed several jobs, so all avoid it for now.
        runbook_url: docs/runbook.md#tidegatenodefailing
    - alert: TidegateNodesNotComing
      expr: sum by (pool) (increase(tidegate_failed_scale_ups_total[1h])) > 0
      labels: {severity: warning}
      annotations:
        summary: An autoscaler does not deliver the nodes that jobs ask for.
        description: A request for nodes in pool {{ $labels.pool }} was given up in the last hour.
        runbook_url: docs/runbook.md#tidegatenodesnotcoming
    - alert: TidegateResizeChurn
      expr: |
        sum by (queue) (increase(tidegate_resizes_total[1h]))
          / clamp_min(avg_over_time((sum by (queue) (tidegate_admitted_jobs))[1h:1m]), 1) > 12
      for: 30m
      labels: {severity: warning}
      annotations:
        summary: Elastic jobs are resized so often that it slows them.
        description: Jobs in queue {{ $labels.queue }} are resized {{ $value | printf "%.0f" }} times an hour each.
        runbook_url: docs/runbook.md#tidegateresizechurn
    - alert: TidegateEvictionChurn
      expr: |
        sum by (queue) (increase(tidegate_evictions_total[1h])) > 5
          and sum by (queue) (increase(tidegate_evictions_total[1h]))
            > 0.5 * sum by (queue) (increase(tidegate_admissions_total[1h]))
      for: 75m
      labels: {severity: warning}
      annotations:
        summary: Most gangs that start are evicted again.
        description: Queue {{ $labels.queue }} had {{ $value | printf "%.0f" }} evictions in an hour.
        runbook_url: docs/runbook.md#tidegateevictionchurn
    - alert: TidegateQueueMisconfigured
      expr: max by (queue, reason) (tidegate_queue_misconfigured) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: A QueuePolicy cannot work as written.
        description: Queue {{ $labels.queue }} reports {{ $labels.reason }}.
        runbook_url: docs/runbook.md#tidegatequeuemisconfigured
