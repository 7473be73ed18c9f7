{{- with .Values.registries.ca }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: fnrunner-registry-ca
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
data: {{ toJson (dict "ca.crt" .) }}
{{- end }}
{{- with .Values.clusterTemplate }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kpt-function-eval-pod-template
  namespace: fnrunner-system
data: {{ toJson . }}
{{- end }}
