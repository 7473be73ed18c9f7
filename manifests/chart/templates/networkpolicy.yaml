{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fnrunner-webhook
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: fnrunner-webhook
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: https}]
    {{- with .Values.networkPolicy.admissionFrom }}
    from: {{ toJson . }}
    {{- end }}
  - ports: [{port: metrics}]
    {{- with .Values.networkPolicy.metricsFrom }}
    from: {{ toJson . }}
    {{- end }}
{{- end }}
