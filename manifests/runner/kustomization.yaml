apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
metadata:
  name: fnrunner-server
  annotations:
    config.kubernetes.io/local-config: "true"
resources:
- functions.yaml
- service.yaml
- runner.yaml
