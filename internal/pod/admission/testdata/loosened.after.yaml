apiVersion: v1
kind: Pod
metadata:
  annotations:
    fnrunner.dev/image-command: 32abab7b4284717b
    fnrunner.dev/layers: '[{"source":"webhook","fields":["spec.containers[function].env[FNRUNNER_CONCURRENCY]","spec.containers[function].env[FNRUNNER_KEEP_MOUNTS]","spec.containers[function].env[FNRUNNER_LOOPBACK_ONLY]","spec.containers[function].env[FNRUNNER_POD_UID]","spec.containers[function].readinessProbe","spec.containers[function].securityContext.allowPrivilegeEscalation","spec.containers[function].securityContext.capabilities.drop","spec.containers[function].securityContext.runAsGroup","spec.containers[function].securityContext.seccompProfile"]}]'
    fnrunner.dev/replaced: '{"container":"function","hashes":{"spec.containers[function].image":"0c6485b3f7763d16"}}'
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
  containers:
  - args:
    - --
    - /fn
    - $$
    command:
    - /wrapper-server-tools/wrapper-server
    env:
    - name: FNRUNNER_NO_NETWORK
      value: "false"
    - name: FNRUNNER_POD_UID
      valueFrom:
        fieldRef:
          fieldPath: metadata.uid
    - name: FNRUNNER_CONCURRENCY
      value: "1"
    - name: FNRUNNER_LOOPBACK_ONLY
      value: "false"
    - name: FNRUNNER_KEEP_MOUNTS
      value: '["/tmp"]'
    image: registry.example/fn:v1.0.0@sha256:1111111111111111111111111111111111111111111111111111111111111111
    name: function
    ports:
    - containerPort: 9446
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
      readOnlyRootFilesystem: false
      runAsGroup: 65534
      seccompProfile:
        type: RuntimeDefault
    volumeMounts:
    - mountPath: /tmp
      name: cache
    - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      name: kube-api-access-x7k2p
      readOnly: true
    - mountPath: /wrapper-server-tools
      name: wrapper-server-tools
      readOnly: true
  - image: registry.example/sidecar:v1.0.0
    name: sidecar
    resources: {}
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
      runAsUser: 10001
      seccompProfile:
        type: RuntimeDefault
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - mountPath: /wrapper-server-tools
      name: wrapper-server-tools
    - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      name: kube-api-access-x7k2p
      readOnly: true
  securityContext:
    runAsUser: 0
  serviceAccountName: renderer
  volumes:
  - name: cache
    persistentVolumeClaim:
      claimName: cache
  - name: kube-api-access-x7k2p
    projected:
      sources:
      - serviceAccountToken:
          path: token
  - emptyDir: {}
    name: wrapper-server-tools
status: {}
