# Generated from chart/templates/runner/runner.yaml by `make generate`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fnrunner-server
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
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
      terminationGracePeriodSeconds: 310 # This lets a call of the full five minutes finish.
      containers:
      - name: runner
        image: fnrunner-server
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
        args:
        - --harden
        - --disable-runtimes=exec
        - --pod-namespace=fnrunner-functions
        - --max-parallel-pods-per-function=4
        - --max-waitlist-length=2
        - --remove-porch-pods=false
        env:
        - name: WRAPPER_SERVER_IMAGE
          value: fnrunner-wrapper
        - {name: OTEL_METRICS_EXPORTER, value: prometheus}
        - {name: OTEL_EXPORTER_PROMETHEUS_HOST, value: 0.0.0.0}
        ports:
        - {name: grpc, containerPort: 9445}
        - {name: metrics, containerPort: 9464}
        readinessProbe:
          grpc: {port: 9445}
          periodSeconds: 1
          timeoutSeconds: 5
