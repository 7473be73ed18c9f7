{{- if .Values.runner.enabled -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fnrunner-server
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
  {{- with .Values.runner.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: fnrunner-server
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
    app.kubernetes.io/name: fnrunner-server
spec:
  selector:
    app.kubernetes.io/name: fnrunner-server
  ports:
  - {name: grpc, port: 9445, targetPort: grpc}
  - {name: metrics, port: 9464, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fnrunner-server
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fnrunner-server
---
# Whoever reaches the runner can run any allowed image.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fnrunner-server
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: fnrunner-server
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: grpc}]
    from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: porch-system
    - namespaceSelector:
        matchLabels:
          fnrunner.dev/runner-client: "true"
  - ports: [{port: metrics}]
{{- end }}
