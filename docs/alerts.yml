# Prometheus alert rules for mqttwarden. They expect a scrape job called mqttwarden.
groups:
  - name: mqttwarden
    rules:
      - alert: MqttwardenDown
        expr: up{job="mqttwarden"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "mqttwarden on {{ $labels.instance }} does not answer"
          description: "Devices behind it may be cut off, or passing uninspected."

      - alert: MqttwardenDeviceKilledRepeatedly
        expr: mqttwarden_devices_killed_repeatedly > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} devices are killed again and again on {{ $labels.instance }}"
          description: "Each is off the air while it replays its fault. /killed on the admin port names them; an override lets one back in."

      - alert: MqttwardenKillingManyConnections
        expr: |
          sum without (listener) (rate(mqttwarden_connections_killed_total[5m])) > 0.1
            and
          sum without (listener) (rate(mqttwarden_connections_killed_total[5m]))
            > 0.2 * sum without (listener) (rate(mqttwarden_connections_total[5m]) - rate(mqttwarden_probes_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} kills over a fifth of new connections"
          description: "A firmware release or a change of rules may be cutting off a fleet. To stop every kill, under any override, set dry_run: true and send SIGHUP."

      - alert: MqttwardenSevereFinding
        expr: sum without (confidence) (increase(mqttwarden_findings_total{confidence="certain", severity=~"high|critical"}[10m])) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.rule }} was found on {{ $labels.instance }}"
          description: "/findings?rule={{ $labels.rule }} on the admin port names the devices."

      - alert: MqttwardenTopicNotUnique
        expr: sum without (confidence) (increase(mqttwarden_findings_total{rule="topic-not-unique"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A topic that is set to be unique repeats its payloads, on {{ $labels.instance }}"
          description: "Repair may be dropping real readings as copies. /findings?rule=topic-not-unique names the topic: take it out of unique_topics and send SIGHUP."

      - alert: MqttwardenRuleFailing
        expr: increase(mqttwarden_rule_errors_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The condition of {{ $labels.rule }} fails on {{ $labels.instance }}"
          description: "A rule that flags then misses the packet, and one that kills fires for it. The log has the cause."

      - alert: MqttwardenBrokerUnreachable
        expr: max without (upstream) (mqttwarden_upstream_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Listener {{ $labels.listener }} on {{ $labels.instance }} reaches no broker"
          description: "Each of its upstreams refused the last attempt, or answers no CONNECT."

      - alert: MqttwardenNearCapacity
        expr: sum without (listener) (mqttwarden_connections_open) > 0.9 * mqttwarden_connections_capacity
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds over 90% of the connections that it can"
          description: "Raise limits.connections or the descriptor limit, or add a node."

      - alert: MqttwardenLimitReached
        expr: increase(mqttwarden_limits_reached_total{limit!~"connect_timeout|close_timeout|history|memory"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps reaching its limit {{ $labels.limit }}"
          description: "Connections are refused, or traffic is judged less closely."

      - alert: MqttwardenMemoryBudgetReached
        expr: increase(mqttwarden_limits_reached_total{limit="memory"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps reaching its memory budget"
          description: "Traffic passes, but some re-sends are missed or only suspected. Raise limits.memory, or add a node."

      - alert: MqttwardenSinkDown
        expr: mqttwarden_sink_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sink {{ $labels.sink }} on {{ $labels.instance }} is failing"
          description: "Findings wait in its queue or spool until that is full. mqttwarden test-sink says why."

      - alert: MqttwardenFindingsLost
        expr: |
          increase(mqttwarden_sink_dropped_total[10m]) > 0
            or increase(mqttwarden_stdout_dropped_total[10m]) > 0
            or increase(mqttwarden_findings_overflow_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has dropped findings"
          description: "A queue, spool or disk is full, or a receiver refused them. The log has the cause."

      - alert: MqttwardenStoreDown
        expr: mqttwarden_store_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the session store"
          description: "Traffic passes, but a re-send through another node is missed or only suspected."

      - alert: MqttwardenDatabaseFailing
        expr: mqttwarden_database_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot save its devices"
          description: "Traffic passes and sinks deliver, but a restart would lose the dashboard's history. The log has the cause."

      - alert: MqttwardenReloadFailed
        expr: mqttwarden_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new config"
          description: "It runs on the old one, and a restart would fail. mqttwarden config check names the line."

      - alert: MqttwardenUpgradeFailed
        expr: mqttwarden_upgrade_failures_total > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not hand over to a new process"
          description: "The old version goes on, and a restart may fail. upgrade_error in /status has the cause."

      - alert: MqttwardenCertificateExpiring
        expr: mqttwarden_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.listener }} on {{ $labels.instance }} expires within 14 days"
          description: "Replace the files and send SIGHUP."

      - alert: MqttwardenPanic
        expr: increase(mqttwarden_panics_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A bug ended a connection on {{ $labels.instance }}"
          description: "The log has the stack trace."
