# promtool checks that a healthy installation raises no alert, and that each fault raises its own.
rule_files: [rules.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'up{job="fnrunner-webhook", pod="a"}', values: 1x120}
  - {series: 'up{job="fnrunner-webhook", pod="b"}', values: 0x120}
  - {series: 'up{job="fnrunner-server"}', values: 1x120}
  - {series: fnrunner_certificate_expiry_timestamp_seconds, values: 7776000x120}
  - {series: 'apiserver_admission_webhook_rejection_count{name="evaluator.fnrunner.dev", error_type="no_error"}', values: 0+5x120}
  promql_expr_test:
  - {expr: ALERTS, eval_time: 2h, exp_samples: []}
- interval: 1m
  input_series:
  - {series: 'up{job="fnrunner-webhook"}', values: 0x120}
  - {series: fnrunner_certificate_expiry_timestamp_seconds, values: 864000x120}
  - {series: 'apiserver_admission_webhook_rejection_count{name="evaluator.fnrunner.dev", error_type="calling_webhook_error"}', values: 0+1x120}
  promql_expr_test:
  - expr: sum by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 2h
    exp_samples:
    - {labels: '{alertname="FnrunnerWebhookDown"}', value: 1}
    - {labels: '{alertname="FnrunnerWebhookUnreachable"}', value: 1}
    - {labels: '{alertname="FnrunnerCertificateExpiring"}', value: 1}
    - {labels: '{alertname="FnrunnerRunnerDown"}', value: 1}
