# Generated from chart/templates/runner/functions.yaml by `make generate`.
# The runner creates its functions' pods in this namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: fnrunner-functions
  labels:
    app.kubernetes.io/part-of: fnrunner
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fnrunner-server
  namespace: fnrunner-functions
  labels:
    app.kubernetes.io/part-of: fnrunner
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [create, get, list, watch, delete]
- apiGroups: [""]
  resources: [services]
  verbs: [create, get]
# The runner looks up images with their pods' pull secrets.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
- apiGroups: [""]
  resources: [podtemplates]
  resourceNames: [base-pod-template]
  verbs: [get]
- apiGroups: [""]
  resources: [events]
  verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fnrunner-server
  namespace: fnrunner-functions
  labels:
    app.kubernetes.io/part-of: fnrunner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fnrunner-server
subjects:
- kind: ServiceAccount
  name: fnrunner-server
  namespace: fnrunner-system
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-the-runner
  namespace: fnrunner-functions
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
  - from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: fnrunner-system
      podSelector:
        matchLabels:
          app.kubernetes.io/name: fnrunner-server
