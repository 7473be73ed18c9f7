# Generated from chart/templates/webhook.yaml by `make generate`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fnrunner-webhook
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  replicas: 2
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
      containers:
      - name: webhook
        image: fnrunner-webhook
        resources:
          limits:
            memory: 512Mi
          requests:
            cpu: 20m
            memory: 48Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
        args:
        - --port=10250
        - --metrics-port=9464
        env:
        - name: WRAPPER_SERVER_IMAGE
          value: fnrunner-wrapper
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
