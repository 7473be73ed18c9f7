# Whoever may create pods can reach their namespace's Secrets, so the functions run apart from Argo CD.
apiVersion: v1
kind: Namespace
metadata:
  name: argocd-functions
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: argocd-repo-server
  namespace: argocd-functions
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fnrunner-user
subjects:
- kind: ServiceAccount
  name: argocd-repo-server
  namespace: argocd
