# For "promtool test rules". Instance bad has every trouble, and good comes near each one.
rule_files: [../../../../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="mqttwarden", instance="bad"}', values: 0x30}
      - {series: 'up{job="mqttwarden", instance="good"}', values: 1x30}
      - {series: 'mqttwarden_devices_killed_repeatedly{instance="bad"}', values: 3x30}
      - {series: 'mqttwarden_devices_killed_repeatedly{instance="good"}', values: 0x29 1}
      - {series: 'mqttwarden_connections_total{instance="bad", listener="a"}', values: 0+1000x30}
      - {series: 'mqttwarden_probes_total{instance="bad", listener="a"}', values: 0+900x30}
      - {series: 'mqttwarden_connections_killed_total{instance="bad", listener="a"}', values: 0+30x30}
      - {series: 'mqttwarden_connections_total{instance="good", listener="a"}', values: 0+1000x30}
      - {series: 'mqttwarden_probes_total{instance="good", listener="a"}', values: 0x30}
      - {series: 'mqttwarden_connections_killed_total{instance="good", listener="a"}', values: 0+30x30}
      - {series: 'mqttwarden_findings_total{instance="bad", severity="high", confidence="certain"}', values: 0x25 1x4}
      - {series: 'mqttwarden_findings_total{instance="good", severity="high", confidence="suspected"}', values: 0+5x30}
      - {series: 'mqttwarden_upstream_up{instance="bad", upstream="a"}', values: 0x30}
      - {series: 'mqttwarden_upstream_up{instance="good", upstream="a"}', values: 0x30}
      - {series: 'mqttwarden_upstream_up{instance="good", upstream="b"}', values: 1x30}
      - {series: 'mqttwarden_connections_open{instance="bad", listener="a"}', values: 50x30}
      - {series: 'mqttwarden_connections_open{instance="bad", listener="b"}', values: 45x30}
      - {series: 'mqttwarden_connections_capacity{instance="bad"}', values: 100x30}
      - {series: 'mqttwarden_connections_open{instance="good", listener="a"}', values: 85x30}
      - {series: 'mqttwarden_connections_capacity{instance="good"}', values: 100x30}
      - {series: 'mqttwarden_limits_reached_total{instance="bad", limit="sessions"}', values: 0+1x30}
      - {series: 'mqttwarden_limits_reached_total{instance="good", limit="connect_timeout"}', values: 0+1x30}
      - {series: 'mqttwarden_limits_reached_total{instance="bad", limit="memory"}', values: 0+1x30}
      - {series: 'mqttwarden_limits_reached_total{instance="good", limit="memory"}', values: 0x25 1x4}
      - {series: 'mqttwarden_sink_up{instance="bad"}', values: 0x30}
      - {series: 'mqttwarden_sink_up{instance="good"}', values: 1x28 0 0}
      - {series: 'mqttwarden_sink_dropped_total{instance="bad"}', values: 0+1x30}
      - {series: 'mqttwarden_stdout_dropped_total{instance="good"}', values: 0 5x29}
      - {series: 'mqttwarden_store_up{instance="bad"}', values: 0x30}
      - {series: 'mqttwarden_config_last_reload_successful{instance="bad"}', values: 0x30}
      - {series: 'mqttwarden_config_last_reload_successful{instance="good"}', values: 0x20 1x9}
      - {series: 'mqttwarden_certificate_expiry_timestamp_seconds{instance="bad"}', values: 86400x30}
      - {series: 'mqttwarden_certificate_expiry_timestamp_seconds{instance="good"}', values: 2592000x30}
      - {series: 'mqttwarden_panics_total{instance="bad"}', values: 0x25 1x4}
    alert_rule_test:
      - eval_time: 30m
        alertname: MqttwardenDeviceKilledRepeatedly
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: 3 devices are killed again and again on bad
              description: Each is off the air while it replays its fault. /killed on the admin port names them; an override lets one back in.
    promql_expr_test:
      - eval_time: 30m
        expr: count by (instance, alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{instance="bad", alertname="MqttwardenDown"}', value: 1}
          - {labels: '{instance="bad", alertname="MqttwardenDeviceKilledRepeatedly"}', value: 1}
          - {labels: '{instance="bad", alertname="MqttwardenKillingManyConnections"}', value: 1}
          - {labels: '{instance="bad", alertname="MqttwardenSevereFinding"}', value: 1}
          - {labels: '{instance="bad", alertname="MqttwardenBrokerUnreachable"}', value: 1}
          - {labels: '{instance="bad", alertname="MqttwardenNearCapacity"}', value: 1}
          - {labels: '{instance="bad", alertname="MqttwardenLimitReached"}', value: 1}
          - {labels: '{instance="bad", alertname="MqttwardenMemoryBudgetReached"}', value: 1}
          - {labels: '{instance="bad", alertname="MqttwardenSinkDown"}', value: 1}
          - {labels: '{instance="bad", alertname="MqttwardenFindingsLost"}', value: 1}
          - {labels: '{instance="bad", alertname="MqttwardenStoreDown"}', value: 1}
          - {labels: '{instance="bad", alertname="MqttwardenReloadFailed"}', value: 1}
          - {labels: '{instance="bad", alertname="MqttwardenCertificateExpiring"}', value: 1}
          - {labels: '{instance="bad", alertname="MqttwardenPanic"}', value: 1}
