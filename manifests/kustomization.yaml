apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
metadata:
  name: fnrunner
  annotations:
    config.kubernetes.io/local-config: "true"
resources:
- namespace.yaml
- webhook-rbac.yaml
- webhook-configuration.yaml
- webhook-service.yaml
- webhook.yaml
- policy.yaml
- user-rbac.yaml
configurations:
- images.config
