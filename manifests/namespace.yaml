# Generated from chart/templates/namespace.yaml by `make generate`.
apiVersion: v1
kind: Namespace
metadata:
  name: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
    pod-security.kubernetes.io/enforce: restricted
