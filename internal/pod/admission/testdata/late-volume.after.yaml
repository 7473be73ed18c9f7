apiVersion: v1
kind: Pod
metadata:
  annotations:
    fnrunner.dev/image-command: 32abab7b4284717b
    fnrunner.dev/layers: '[{"source":"webhook","fields":["spec.automountServiceAccountToken","spec.containers[function].env[FNRUNNER_CONCURRENCY]","spec.containers[function].env[FNRUNNER_KEEP_MOUNTS]","spec.containers[function].env[FNRUNNER_LOOPBACK_ONLY]","spec.containers[function].env[FNRUNNER_NO_NETWORK]","spec.containers[function].env[FNRUNNER_POD_UID]","spec.containers[function].env[FNRUNNER_SCRATCH_DIR]","spec.containers[function].readinessProbe","spec.containers[function].securityContext.allowPrivilegeEscalation","spec.containers[function].securityContext.capabilities.drop","spec.containers[function].securityContext.readOnlyRootFilesystem","spec.containers[function].securityContext.runAsGroup","spec.containers[function].securityContext.runAsNonRoot","spec.containers[function].securityContext.runAsUser","spec.containers[function].securityContext.seccompProfile","spec.containers[function].volumeMounts[/tmp]","spec.volumes[fnrunner-tmp]"]}]'
    fnrunner.dev/replaced: '{"container":"function","hashes":{"spec.containers[function].env[FNRUNNER_KEEP_MOUNTS]":"5ea197f44b6e3ead","spec.containers[function].image":"0c6485b3f7763d16"}}'
  labels:
    fn.kpt.dev/evaluator: "true"
  name: f
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: kubernetes.io/arch
            operator: In
            values:
            - arm64
  automountServiceAccountToken: false
  containers:
  - args:
    - --
    - /fn
    - $$
    command:
    - /wrapper-server-tools/wrapper-server
    env:
    - name: FNRUNNER_KEEP_MOUNTS
      value: '["/agent"]'
    - name: FNRUNNER_POD_UID
      valueFrom:
        fieldRef:
          fieldPath: metadata.uid
    - name: FNRUNNER_CONCURRENCY
      value: "1"
    - name: FNRUNNER_NO_NETWORK
      value: "true"
    - name: FNRUNNER_LOOPBACK_ONLY
      value: "true"
    - name: FNRUNNER_SCRATCH_DIR
      value: /tmp
    image: registry.example/fn:v1.0.0@sha256:1111111111111111111111111111111111111111111111111111111111111111
    name: function
    readinessProbe:
      grpc:
        port: 9446
        service: null
      periodSeconds: 1
      timeoutSeconds: 5
    resources: {}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
      readOnlyRootFilesystem: true
      runAsGroup: 65534
      runAsNonRoot: true
      runAsUser: 65534
      seccompProfile:
        type: RuntimeDefault
    volumeMounts:
    - mountPath: /agent
      name: agent
    - mountPath: /tmp
      name: fnrunner-tmp
      subPath: tmp
    - mountPath: /wrapper-server-tools
      name: wrapper-server-tools
      readOnly: true
  initContainers:
  - command:
    - /wrapper-server/wrapper-server
    - copy
    - /wrapper-server-tools
    image: wrapper
    name: copy-wrapper-server
    resources: {}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
      readOnlyRootFilesystem: true
      runAsNonRoot: true
      seccompProfile:
        type: RuntimeDefault
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - mountPath: /wrapper-server-tools
      name: wrapper-server-tools
    - mountPath: /wrapper-server-tmp
      name: fnrunner-tmp
  volumes:
  - emptyDir:
      medium: Memory
    name: agent
  - emptyDir: {}
    name: fnrunner-tmp
  - emptyDir: {}
    name: wrapper-server-tools
status: {}
