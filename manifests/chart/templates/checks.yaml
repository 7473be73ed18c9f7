{{- /* This file refuses values that the schema cannot judge. It renders no object. */ -}}
{{- $runner := .Values.runner }}
{{- if ne .Release.Namespace "fnrunner-system" }}
  {{- fail "fnrunner must be installed in the namespace fnrunner-system, where every caller looks for the cluster's pod template; pass -n fnrunner-system" }}
{{- end }}
{{- if and (eq .Release.Service "Helm") (not .Values.image.registry) }}
  {{- fail "image.registry is not set; push the images with `kubectl fnrunner install --push-only --registry REPOSITORY`, and pass --set image.registry=REPOSITORY" }}
{{- end }}
{{- if and (eq .Release.Service "Helm") $runner.enabled (not $runner.tlsSecret) (not $runner.allowOpen) }}
  {{- fail "where NetworkPolicy is not enforced, any pod could make the runner run any image; set runner.tlsSecret to require client certificates, or accept that with runner.allowOpen=true" }}
{{- end }}
{{- if and .Values.webhook.hostNetwork (eq (int .Values.webhook.port) 10250) }}
  {{- fail "webhook.hostNetwork needs another webhook.port, since 10250 is the kubelet's" }}
{{- end }}
{{- if and .Values.certManager.enabled .Values.webhook.tlsSecret }}
  {{- fail "certManager.enabled and webhook.tlsSecret both provide the webhook's certificate; set only one" }}
{{- end }}
