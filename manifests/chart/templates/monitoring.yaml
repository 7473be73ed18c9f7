{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: fnrunner
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # Each target's job is the name of its Service: fnrunner-webhook or fnrunner-server.
  selector:
    matchLabels:
      app.kubernetes.io/part-of: fnrunner
  endpoints:
  - port: metrics
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: fnrunner
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
  - name: fnrunner
    rules:
    - alert: FnrunnerWebhookDown
      expr: absent(up{job="fnrunner-webhook"} == 1)
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: No replica of the fnrunner webhook answers, so no function can get a new pod.
    - alert: FnrunnerWebhookUnreachable
      expr: sum(rate(apiserver_admission_webhook_rejection_count{name=~".*fnrunner.dev", error_type="calling_webhook_error"}[10m])) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: The API server cannot call the fnrunner webhook.
    - alert: FnrunnerCertificateExpiring
      expr: min(fnrunner_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
      for: 1h
      labels: {severity: warning}
      annotations:
        summary: The fnrunner webhook serves a certificate that expires within 14 days.
    {{- if .Values.runner.enabled }}
    - alert: FnrunnerRunnerDown
      expr: absent(up{job="fnrunner-server"} == 1)
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: No replica of the fnrunner runner answers, so its callers cannot run functions.
    {{- end }}
{{- end }}
