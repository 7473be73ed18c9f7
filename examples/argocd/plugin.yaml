# An Argo CD plugin that renders a kpt package. Apply this file and rights.yaml, then plugin-patch.yaml.
# It has no discovery rule, since Argo CD syncs the unrendered files when discovery fails.
apiVersion: v1
kind: ConfigMap
metadata:
  name: fnrunner-plugin
  namespace: argocd
data:
  plugin.yaml: |
    apiVersion: argoproj.io/v1alpha1
    kind: ConfigManagementPlugin
    metadata:
      name: fnrunner
    spec:
      generate:
        command: [kubectl-fnrunner, render, -o, unwrap, --drop-local-config]
