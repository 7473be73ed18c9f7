apiVersion: v1
kind: ServiceAccount
metadata:
  name: fnrunner-webhook
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
  {{- with .Values.webhook.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
# The webhook keeps its certificate in one Secret. RBAC cannot limit create by name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fnrunner-webhook
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
rules:
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [fnrunner-webhook]
  verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fnrunner-webhook
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fnrunner-webhook
subjects:
- kind: ServiceAccount
  name: fnrunner-webhook
  namespace: fnrunner-system
---
# The webhook publishes that certificate in its own configurations.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fnrunner-webhook
  labels:
    app.kubernetes.io/part-of: fnrunner
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [fnrunner-webhook]
  verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fnrunner-webhook
  labels:
    app.kubernetes.io/part-of: fnrunner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fnrunner-webhook
subjects:
- kind: ServiceAccount
  name: fnrunner-webhook
  namespace: fnrunner-system
---
# This role is bound only in the namespaces whose pull secrets the webhook may read.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fnrunner-pull-secrets
  labels:
    app.kubernetes.io/part-of: fnrunner
rules:
- apiGroups: [""]
  resources: [secrets, serviceaccounts]
  verbs: [get]
{{- range .Values.registries.pullSecretsFrom }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fnrunner-pull-secrets
  namespace: {{ toJson . }}
  labels:
    app.kubernetes.io/part-of: fnrunner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fnrunner-pull-secrets
subjects:
- {kind: ServiceAccount, name: fnrunner-webhook, namespace: fnrunner-system}
{{- end }}
