{{- /* Helm keeps its release in this namespace, so under Helm it must exist already. */ -}}
{{- if ne .Release.Service "Helm" -}}
apiVersion: v1
kind: Namespace
metadata:
  name: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
    pod-security.kubernetes.io/enforce: {{ if .Values.webhook.hostNetwork }}privileged{{ else }}restricted{{ end }}
{{- end }}
