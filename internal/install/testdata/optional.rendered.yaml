---
# Source: fnrunner/templates/certificate.yaml
# The CA outlives many certificates, so that a renewal does not change what the API server must trust.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: fnrunner-ca
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  isCA: true
  commonName: fnrunner-ca
  duration: 87600h
  secretName: fnrunner-ca
  issuerRef: {kind: Issuer, name: fnrunner-self-signed}
---
# Source: fnrunner/templates/certificate.yaml
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: fnrunner-webhook
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  dnsNames: [fnrunner-webhook.fnrunner-system.svc]
  secretName: fnrunner-webhook-tls
  issuerRef: {"kind":"Issuer","name":"fnrunner-ca"}
---
# Source: fnrunner/templates/certificate.yaml
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: fnrunner-self-signed
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  selfSigned: {}
---
# Source: fnrunner/templates/certificate.yaml
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: fnrunner-ca
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  ca: {secretName: fnrunner-ca}
---
# Source: fnrunner/templates/configmaps.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: kpt-function-eval-pod-template
  namespace: fnrunner-system
data: {"rewrites":"ghcr.io=registry.example/ghcr"}
---
# Source: fnrunner/templates/networkpolicy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fnrunner-webhook
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: fnrunner-webhook
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: https}]
    from: [{"ipBlock":{"cidr":"10.0.0.0/28"}}]
  - ports: [{port: metrics}]
---
# Source: fnrunner/templates/runner/runner.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fnrunner-server
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  replicas: 1
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
  selector:
    matchLabels:
      app.kubernetes.io/name: fnrunner-server
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fnrunner-server
    spec:
      serviceAccountName: fnrunner-server
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: fnrunner-server
      nodeSelector:
        kubernetes.io/os: linux
      imagePullSecrets:
      - name: "pull"
      volumes:
      - {name: tls, secret: {secretName: "runner-tls"}}
      terminationGracePeriodSeconds: 310 # This lets a call of the full five minutes finish.
      containers:
      - name: runner
        image: registry.example/platform/fnrunner-server:v1.2.3_build
        resources:
          limits:
            memory: 2Gi
          requests:
            cpu: 50m
            memory: 64Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: tls, mountPath: /tls, readOnly: true}
        args:
        - --harden
        - --disable-runtimes=exec
        - --pod-namespace=fnrunner-functions
        - --max-parallel-pods-per-function=4
        - --max-waitlist-length=2
        - --remove-porch-pods=false
        - --tls-cert-file=/tls/tls.crt
        - --tls-key-file=/tls/tls.key
        - --tls-client-ca-file=/tls/ca.crt
        - --tag-ttl=5m
        env:
        - name: WRAPPER_SERVER_IMAGE
          value: registry.example/platform/fnrunner-wrapper:v1.2.3_build
        - {name: OTEL_METRICS_EXPORTER, value: prometheus}
        - {name: OTEL_EXPORTER_PROMETHEUS_HOST, value: 0.0.0.0}
        ports:
        - {name: grpc, containerPort: 9445}
        - {name: metrics, containerPort: 9464}
        readinessProbe:
          grpc: {port: 9445}
          periodSeconds: 1
          timeoutSeconds: 5
---
# Source: fnrunner/templates/webhook.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fnrunner-webhook
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
  selector:
    matchLabels:
      app.kubernetes.io/name: fnrunner-webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fnrunner-webhook
        # The API server is in no mesh, and could not get past a proxy.
        sidecar.istio.io/inject: "false"
        istio.io/dataplane-mode: none
        team: platform
      annotations:
        linkerd.io/inject: disabled
    spec:
      serviceAccountName: fnrunner-webhook
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: fnrunner-webhook
      nodeSelector:
        kubernetes.io/os: linux
        pool: system
      tolerations:
      - key: dedicated
        operator: Exists
      priorityClassName: "system-cluster-critical"
      imagePullSecrets:
      - name: "pull"
      volumes:
      - {name: tls, secret: {secretName: "fnrunner-webhook-tls"}}
      containers:
      - name: webhook
        image: registry.example/platform/fnrunner-webhook:v1.2.3_build
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 20m
            memory: 48Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: tls, mountPath: /tls, readOnly: true}
        args:
        - --port=10250
        - --metrics-port=9464
        - --cert-dir=/tls
        - --shutdown-delay=10s
        env:
        - name: WRAPPER_SERVER_IMAGE
          value: registry.example/platform/fnrunner-wrapper:v1.2.3_build
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        ports:
        - {name: https, containerPort: 10250}
        - {name: metrics, containerPort: 9464}
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 1
          timeoutSeconds: 5
