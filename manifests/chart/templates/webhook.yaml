{{- $webhook := .Values.webhook }}
{{- $tlsSecret := $webhook.tlsSecret }}
{{- if .Values.certManager.enabled }}{{ $tlsSecret = "fnrunner-webhook-tls" }}{{ end }}
{{- $server := dict "root" . "name" "fnrunner-webhook" "server" $webhook "tlsSecret" $tlsSecret }}
{{- $port := int $webhook.port }}
{{- $metricsPort := 9464 }}
{{- if ne $port 10250 }}{{ $metricsPort = add1 $port }}{{ end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fnrunner-webhook
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  replicas: {{ int $webhook.replicas }}
  strategy:
    {{- if $webhook.hostNetwork }}
    # An old replica stops before a new one starts, since only one can listen on a node's port.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
    {{- end }}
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
        {{- with $webhook.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        linkerd.io/inject: disabled
        {{- with .Values.registries.ca }}
        # A new CA restarts the pods, which read it only once.
        fnrunner.dev/registry-ca: {{ sha256sum . | printf "%.16s" | toJson }}
        {{- end }}
    spec:
      {{- include "fnrunner.podSpec" $server | nindent 6 }}
      {{- if $webhook.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
      - name: webhook
        {{- include "fnrunner.container" $server | nindent 8 }}
        args:
        - --port={{ $port }}
        - --metrics-port={{ $metricsPort }}
        {{- if $tlsSecret }}
        - --cert-dir=/tls
        {{- end }}
        {{- with include "fnrunner.registryArgs" . | trim }}{{ nindent 8 . }}{{ end }}
        {{- with $webhook.extraArgs }}{{ toYaml . | nindent 8 }}{{ end }}
        env:
        - name: WRAPPER_SERVER_IMAGE
          value: {{ include "fnrunner.image" (dict "root" . "name" "fnrunner-wrapper") }}
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        {{- with include "fnrunner.env" . | trim }}{{ nindent 8 . }}{{ end }}
        ports:
        - {name: https, containerPort: {{ $port }}}
        - {name: metrics, containerPort: {{ $metricsPort }}}
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 1
          timeoutSeconds: 5
