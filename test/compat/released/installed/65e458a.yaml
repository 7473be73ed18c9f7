apiVersion: v1
kind: Namespace
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
    pod-security.kubernetes.io/enforce: restricted
  name: fnrunner-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-webhook
  namespace: fnrunner-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-webhook
  namespace: fnrunner-system
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
- apiGroups:
  - ""
  resourceNames:
  - fnrunner-webhook
  resources:
  - secrets
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-webhook
  namespace: fnrunner-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fnrunner-webhook
subjects:
- kind: ServiceAccount
  name: fnrunner-webhook
  namespace: fnrunner-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-webhook
rules:
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - fnrunner-webhook
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-webhook
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fnrunner-webhook
subjects:
- kind: ServiceAccount
  name: fnrunner-webhook
  namespace: fnrunner-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-pull-secrets
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  - serviceaccounts
  verbs:
  - get
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  annotations:
    admissions.enforcer/disabled: "true"
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-webhook
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: fnrunner-webhook
      namespace: fnrunner-system
      path: /mutate-restricted
  failurePolicy: Ignore
  name: restricted.fnrunner.dev
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - fnrunner-system
    matchLabels:
      pod-security.kubernetes.io/enforce: restricted
  objectSelector:
    matchExpressions:
    - key: fnrunner.dev/hash
      operator: DoesNotExist
    matchLabels:
      fn.kpt.dev/evaluator: "true"
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
    scope: Namespaced
  sideEffects: None
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: fnrunner-webhook
      namespace: fnrunner-system
      path: /mutate
  failurePolicy: Fail
  name: evaluator.fnrunner.dev
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - fnrunner-system
  objectSelector:
    matchLabels:
      fn.kpt.dev/evaluator: "true"
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
    scope: Namespaced
  sideEffects: None
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: fnrunner-webhook
      namespace: fnrunner-system
      path: /mutate
  failurePolicy: Ignore
  name: porch.fnrunner.dev
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - fnrunner-system
  objectSelector:
    matchExpressions:
    - key: fn.kpt.dev/image
      operator: Exists
    - key: fn.kpt.dev/evaluator
      operator: NotIn
      values:
      - "true"
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
    scope: Namespaced
  sideEffects: None
  timeoutSeconds: 5
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  annotations:
    admissions.enforcer/disabled: "true"
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-webhook
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: fnrunner-webhook
      namespace: fnrunner-system
      path: /validate
  failurePolicy: Fail
  name: evaluator.fnrunner.dev
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - fnrunner-system
  objectSelector:
    matchLabels:
      fn.kpt.dev/evaluator: "true"
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
    scope: Namespaced
  sideEffects: None
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: fnrunner-webhook
      namespace: fnrunner-system
      path: /validate
  failurePolicy: Ignore
  name: porch.fnrunner.dev
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - fnrunner-system
  objectSelector:
    matchExpressions:
    - key: fn.kpt.dev/image
      operator: Exists
    - key: fn.kpt.dev/evaluator
      operator: NotIn
      values:
      - "true"
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
    scope: Namespaced
  sideEffects: None
  timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-webhook
  namespace: fnrunner-system
spec:
  ports:
  - name: https
    port: 443
    targetPort: https
  selector:
    app.kubernetes.io/name: fnrunner-webhook
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-webhook
  namespace: fnrunner-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: fnrunner-webhook
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-evaluators
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - fnrunner-system
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods
      - pods/status
  validations:
  - expression: variables.after.all(key, key in variables.before)
    message: a pod cannot be made an evaluator after its creation; create it anew
      with the label
  - expression: size(variables.before) == 0 || object.spec.containers.filter(c, c.name
      == 'function').map(c, c.image) == oldObject.spec.containers.filter(c, c.name
      == 'function').map(c, c.image)
    message: an evaluator's function image cannot be changed, since its argv came
      from that image; create a new pod
  variables:
  - expression: '!has(oldObject.metadata.labels) ? [] : [''fn.kpt.dev/evaluator'',
      ''fn.kpt.dev/image'', ''fnrunner.dev/hash''].filter(key, key in oldObject.metadata.labels
      && (key != ''fn.kpt.dev/evaluator'' || oldObject.metadata.labels[key] == ''true''))'
    name: before
  - expression: '!has(object.metadata.labels) ? [] : [''fn.kpt.dev/evaluator'', ''fn.kpt.dev/image'',
      ''fnrunner.dev/hash''].filter(key, key in object.metadata.labels && (key !=
      ''fn.kpt.dev/evaluator'' || object.metadata.labels[key] == ''true''))'
    name: after
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-evaluators
spec:
  policyName: fnrunner-evaluators
  validationActions:
  - Deny
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-user
rules:
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - create
  - get
  - list
  - watch
  - delete
- apiGroups:
  - ""
  resources:
  - pods/portforward
  verbs:
  - get
  - create
- apiGroups:
  - ""
  resources:
  - pods/log
  verbs:
  - get
- apiGroups:
  - ""
  resourceNames:
  - kpt-function-eval-pod-template
  resources:
  - configmaps
  verbs:
  - get
  - watch
- apiGroups:
  - apps
  resources:
  - deployments
  - statefulsets
  - daemonsets
  verbs:
  - get
  - list
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
- apiGroups:
  - ""
  resources:
  - services
  verbs:
  - get
  - list
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-cluster-template
  namespace: fnrunner-system
rules:
- apiGroups:
  - ""
  resourceNames:
  - kpt-function-eval-pod-template
  resources:
  - configmaps
  verbs:
  - get
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-cluster-template
  namespace: fnrunner-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fnrunner-cluster-template
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:authenticated
---
apiVersion: v1
kind: Namespace
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
    pod-security.kubernetes.io/enforce: restricted
  name: fnrunner-functions
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-server
  namespace: fnrunner-functions
rules:
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - create
  - get
  - list
  - watch
  - delete
- apiGroups:
  - ""
  resources:
  - services
  verbs:
  - create
  - get
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
- apiGroups:
  - ""
  resourceNames:
  - base-pod-template
  resources:
  - podtemplates
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-server
  namespace: fnrunner-functions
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
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: only-the-runner
  namespace: fnrunner-functions
spec:
  ingress:
  - from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: fnrunner-system
      podSelector:
        matchLabels:
          app.kubernetes.io/name: fnrunner-server
  podSelector: {}
  policyTypes:
  - Ingress
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-server
  namespace: fnrunner-system
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-server
  namespace: fnrunner-system
spec:
  ports:
  - name: grpc
    port: 9445
    targetPort: grpc
  selector:
    app.kubernetes.io/name: fnrunner-server
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-server
  namespace: fnrunner-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: fnrunner-server
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-server
  namespace: fnrunner-system
spec:
  ingress:
  - from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: porch-system
    - namespaceSelector:
        matchLabels:
          fnrunner.dev/runner-client: "true"
    ports:
    - port: grpc
  - ports:
    - port: metrics
  podSelector:
    matchLabels:
      app.kubernetes.io/name: fnrunner-server
  policyTypes:
  - Ingress
---
apiVersion: apps/v1
kind: Deployment
metadata:
  annotations:
    fnrunner.dev/install-flags: '[{"name":"allowed-images","value":"10.200.0.1:5000/*"},{"name":"registry","value":"registry.example/released"},{"name":"with-runner","value":"true"}]'
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-webhook
  namespace: fnrunner-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: fnrunner-webhook
  strategy:
    rollingUpdate:
      maxSurge: 100%
      maxUnavailable: 0
  template:
    metadata:
      annotations:
        linkerd.io/inject: disabled
      labels:
        app.kubernetes.io/name: fnrunner-webhook
        istio.io/dataplane-mode: none
        sidecar.istio.io/inject: "false"
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: kubernetes.io/arch
                operator: In
                values:
                - amd64
      containers:
      - args:
        - --allowed-images=10.200.0.1:5000/*
        env:
        - name: WRAPPER_SERVER_IMAGE
          value: registry.example/released/fnrunner-wrapper:v0.0.0-g65e458a6522b@sha256:69ba7750bab157a17ed07f23866351034cb46e18a7a748504cbc8703fa144b8f
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        image: registry.example/released/fnrunner-webhook:v0.0.0-g65e458a6522b@sha256:af01ad498ae2e2a1aa225344f7b34c75c9ad599d38743bf03d69c4985f51ec74
        livenessProbe:
          failureThreshold: 6
          httpGet:
            path: /healthz
            port: metrics
          timeoutSeconds: 5
        name: webhook
        ports:
        - containerPort: 10250
          name: https
        - containerPort: 9464
          name: metrics
        readinessProbe:
          httpGet:
            path: /readyz
            port: metrics
          periodSeconds: 1
          timeoutSeconds: 5
        resources:
          limits:
            memory: 512Mi
          requests:
            cpu: 20m
            memory: 48Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: fnrunner-webhook
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/name: fnrunner-webhook
        matchLabelKeys:
        - pod-template-hash
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/part-of: fnrunner
  name: fnrunner-server
  namespace: fnrunner-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: fnrunner-server
  strategy:
    rollingUpdate:
      maxSurge: 100%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fnrunner-server
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: kubernetes.io/arch
                operator: In
                values:
                - amd64
      containers:
      - args:
        - --harden
        - --disable-runtimes=exec
        - --pod-namespace=fnrunner-functions
        - --max-parallel-pods-per-function=4
        - --max-waitlist-length=2
        - --remove-porch-pods=false
        - --allowed-images=10.200.0.1:5000/*
        env:
        - name: WRAPPER_SERVER_IMAGE
          value: registry.example/released/fnrunner-wrapper:v0.0.0-g65e458a6522b@sha256:69ba7750bab157a17ed07f23866351034cb46e18a7a748504cbc8703fa144b8f
        - name: OTEL_METRICS_EXPORTER
          value: prometheus
        - name: OTEL_EXPORTER_PROMETHEUS_HOST
          value: 0.0.0.0
        image: registry.example/released/fnrunner-server:v0.0.0-g65e458a6522b@sha256:30ae3154b0be3fb684b6cc49ebcf832e828866fc22e33ac9e51b2bf5cce66f7d
        name: runner
        ports:
        - containerPort: 9445
          name: grpc
        - containerPort: 9464
          name: metrics
        readinessProbe:
          grpc:
            port: 9445
            service: null
          periodSeconds: 1
          timeoutSeconds: 5
        resources:
          limits:
            memory: 2Gi
          requests:
            cpu: 50m
            memory: 64Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: fnrunner-server
      terminationGracePeriodSeconds: 310
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/name: fnrunner-server
        matchLabelKeys:
        - pod-template-hash
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
