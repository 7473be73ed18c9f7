{{- /*
`kubectl fnrunner install` renders these templates too, and `make generate` renders them to the plain files in manifests/.
Both use only the functions that internal/install/chart.go defines, and set .Release.Service to "fnrunner".
*/ -}}

{{- /* fnrunner.image returns an image's full name. The plain files have only its base name, for kustomize to replace. */ -}}
{{- define "fnrunner.image" -}}
  {{- $image := .root.Values.image -}}
  {{- if $image.registry -}}
    {{- $tag := or $image.tag (trim (.root.Files.Get "VERSION")) .root.Chart.AppVersion -}}
    {{ $image.registry }}/{{ .name }}:{{ replace "+" "_" $tag }}{{ with index $image.digests .name }}@{{ . }}{{ end }}
  {{- else -}}
    {{ .name }}
  {{- end -}}
{{- end -}}

{{- /* fnrunner.registryArgs returns the arguments that both servers get, as the items of a list. */ -}}
{{- define "fnrunner.registryArgs" -}}
{{- $registries := .Values.registries }}
{{- range .Values.allowedImages }}
- {{ print "--allowed-images=" . | toJson }}
{{- end }}
{{- range $registries.allowedNetworks }}
- {{ print "--allow-registry-network=" . | toJson }}
{{- end }}
{{- range $registries.plainHTTP }}
- {{ print "--plain-http=" . | toJson }}
{{- end }}
{{- if $registries.cloudCredentials }}
- --cloud-credentials
{{- end }}
{{- range $registries.mirrors }}
- {{ print "--registry-mirror=" . | toJson }}
{{- end }}
{{- if $registries.ca }}
- --registry-ca-file=/registry-ca/ca.crt
{{- end }}
{{- end -}}

{{- /* fnrunner.env returns the operator's variables. It doubles each $, since the kubelet would expand $(NAME). */ -}}
{{- define "fnrunner.env" -}}
{{- range $name, $value := .Values.env }}
- {name: {{ toJson $name }}, value: {{ replace "$" "$$" $value | toJson }}}
{{- end }}
{{- end -}}

{{- /* fnrunner.podSpec returns the fields that the pods of both servers have. */ -}}
{{- define "fnrunner.podSpec" -}}
{{- $values := .root.Values -}}
serviceAccountName: {{ .name }}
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
      app.kubernetes.io/name: {{ .name }}
{{- with .server.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .server.tolerations }}
tolerations:
{{- toYaml . | nindent 0 }}
{{- end }}
{{- with .server.priorityClassName }}
priorityClassName: {{ toJson . }}
{{- end }}
{{- with $values.image.architectures }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
      - matchExpressions:
        - {key: kubernetes.io/arch, operator: In, values: {{ toJson . }}}
{{- end }}
{{- with $values.image.pullSecret }}
imagePullSecrets:
- name: {{ toJson . }}
{{- end }}
{{- if or $values.registries.ca .tlsSecret }}
volumes:
{{- if $values.registries.ca }}
- {name: registry-ca, configMap: {name: fnrunner-registry-ca}}
{{- end }}
{{- with .tlsSecret }}
- {name: tls, secret: {secretName: {{ toJson . }}}}
{{- end }}
{{- end }}
{{- end -}}

{{- /* fnrunner.container returns the fields that the containers of both servers have. */ -}}
{{- define "fnrunner.container" -}}
image: {{ include "fnrunner.image" . }}
resources:
  {{- toYaml .server.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- if or .root.Values.registries.ca .tlsSecret }}
volumeMounts:
{{- if .root.Values.registries.ca }}
- {name: registry-ca, mountPath: /registry-ca, readOnly: true}
{{- end }}
{{- if .tlsSecret }}
- {name: tls, mountPath: /tls, readOnly: true}
{{- end }}
{{- end }}
{{- end -}}
