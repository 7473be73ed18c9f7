{{- if .Values.runner.enabled }}
{{- $runner := .Values.runner }}
{{- $server := dict "root" . "name" "fnrunner-server" "server" $runner "tlsSecret" $runner.tlsSecret -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fnrunner-server
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
  {{- if $runner.allowOpen }}
  annotations:
    # doctor only warns if it finds that any pod can call the runner.
    fnrunner.dev/allow-open-runner: "true"
  {{- end }}
spec:
  replicas: {{ int $runner.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
  selector:
    matchLabels:
      app.kubernetes.io/name: fnrunner-server
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fnrunner-server
        {{- with $runner.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.registries.ca }}
      annotations:
        # A new CA restarts the pods, which read it only once.
        fnrunner.dev/registry-ca: {{ sha256sum . | printf "%.16s" | toJson }}
      {{- end }}
    spec:
      {{- include "fnrunner.podSpec" $server | nindent 6 }}
      terminationGracePeriodSeconds: 310 # This lets a call of the full five minutes finish.
      containers:
      - name: runner
        {{- include "fnrunner.container" $server | nindent 8 }}
        args:
        - --harden
        - --disable-runtimes=exec
        - --pod-namespace=fnrunner-functions
        - --max-parallel-pods-per-function=4
        - --max-waitlist-length=2
        - --remove-porch-pods=false
        {{- if $runner.tlsSecret }}
        - --tls-cert-file=/tls/tls.crt
        - --tls-key-file=/tls/tls.key
        - --tls-client-ca-file=/tls/ca.crt
        {{- end }}
        {{- with include "fnrunner.registryArgs" . | trim }}{{ nindent 8 . }}{{ end }}
        {{- with $runner.extraArgs }}{{ toYaml . | nindent 8 }}{{ end }}
        env:
        - name: WRAPPER_SERVER_IMAGE
          value: {{ include "fnrunner.image" (dict "root" . "name" "fnrunner-wrapper") }}
        - {name: OTEL_METRICS_EXPORTER, value: prometheus}
        - {name: OTEL_EXPORTER_PROMETHEUS_HOST, value: 0.0.0.0}
        {{- with include "fnrunner.env" . | trim }}{{ nindent 8 . }}{{ end }}
        ports:
        - {name: grpc, containerPort: 9445}
        - {name: metrics, containerPort: 9464}
        readinessProbe:
          grpc: {port: 9445}
          periodSeconds: 1
          timeoutSeconds: 5
{{- end }}
