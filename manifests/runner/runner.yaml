apiVersion: apps/v1
kind: Deployment
metadata:
  name: fnrunner-server
  namespace: fnrunner-system
spec:
  replicas: 2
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
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: fnrunner-server
      serviceAccountName: fnrunner-server
      enableServiceLinks: false
      terminationGracePeriodSeconds: 310 # for a call of the full five minutes
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: runner
        image: fnrunner-server
        args:
        - --harden
        - --disable-runtimes=exec
        - --pod-namespace=fnrunner-functions
        - --max-parallel-pods-per-function=4
        - --max-waitlist-length=2
        - --remove-porch-pods=false
        env:
        - {name: WRAPPER_SERVER_IMAGE, value: fnrunner-wrapper}
        - {name: OTEL_METRICS_EXPORTER, value: prometheus}
        - {name: OTEL_EXPORTER_PROMETHEUS_HOST, value: 0.0.0.0}
        ports:
        - {name: grpc, containerPort: 9445}
        - {name: metrics, containerPort: 9464}
        readinessProbe:
          grpc: {port: 9445}
          periodSeconds: 1
          timeoutSeconds: 5
        resources:
          requests: {cpu: 50m, memory: 64Mi}
          limits: {memory: 2Gi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
