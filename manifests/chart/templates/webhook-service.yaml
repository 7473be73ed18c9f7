apiVersion: v1
kind: Service
metadata:
  name: fnrunner-webhook
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
    app.kubernetes.io/name: fnrunner-webhook
spec:
  selector:
    app.kubernetes.io/name: fnrunner-webhook
  ports:
  - {name: https, port: 443, targetPort: https}
  - {name: metrics, port: 9464, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fnrunner-webhook
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fnrunner-webhook
