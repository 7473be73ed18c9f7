# An Argo CD plugin for each Helm chart that has a pipeline/Kptfile, as ../helm does.
# Apply plugin.yaml for the namespace and the rights, then this file, then patch argocd-repo-server with helm-patch.yaml.
apiVersion: v1
kind: ConfigMap
metadata:
  name: fnrunner-helm-plugin
  namespace: argocd
data:
  plugin.yaml: |
    apiVersion: argoproj.io/v1alpha1
    kind: ConfigManagementPlugin
    metadata:
      name: fnrunner-helm
    spec:
      discover:
        fileName: pipeline/Kptfile
      generate:
        # No plain pipe: if Helm failed, its empty output would pass, and Argo CD would prune everything.
        command:
        - sh
        - -ec
        - |
          manifests=$(helm template --include-crds --namespace "$ARGOCD_APP_NAMESPACE" -- "$ARGOCD_APP_NAME" .)
          printf '%s\n' "$manifests" | /tools/fnrunner/kubectl-fnrunner post-render --pipeline pipeline --quiet
