# This role has the least that the plugin needs. Bind it with a RoleBinding, in the namespace
# where the functions run.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fnrunner-user
  labels:
    app.kubernetes.io/part-of: fnrunner
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [create, get, list, watch, delete]
# WebSocket needs get (and create from Kubernetes 1.35); SPDY needs create.
# Attaching uploads the wrapper where no webhook is registered.
- apiGroups: [""]
  resources: [pods/portforward, pods/attach]
  verbs: [get, create]
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [kpt-function-eval-pod-template]
  verbs: [get, watch]
# These serve --pod KIND/NAME, and explain why a workload has no pods or a pod does not start.
- apiGroups: [apps]
  resources: [deployments, statefulsets, daemonsets]
  verbs: [get, list]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list]
- apiGroups: [""]
  resources: [services]
  verbs: [get, list]
- apiGroups: [""]
  resources: [events]
  verbs: [list]
---
# Everybody may read the cluster's pod template, since every caller merges it under its own.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fnrunner-cluster-template
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
rules:
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [kpt-function-eval-pod-template]
  verbs: [get, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fnrunner-cluster-template-servers
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fnrunner-cluster-template
subjects:
- {kind: ServiceAccount, name: fnrunner-webhook, namespace: fnrunner-system}
- {kind: ServiceAccount, name: fnrunner-server, namespace: fnrunner-system}
---
# Where a cluster forbids this binding, the webhook adds the template to the pods of callers who may not read it.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fnrunner-cluster-template
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fnrunner-cluster-template
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:authenticated
