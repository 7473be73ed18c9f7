# Its author asks for root, a writable root, the network, an account, a volume and callers.
apiVersion: v1
kind: Pod
metadata:
  name: f
  labels: {fn.kpt.dev/evaluator: "true"}
spec:
  serviceAccountName: renderer
  securityContext: {runAsUser: 0}
  containers:
  - name: function
    image: registry.example/fn:v1.0.0
    ports: [{containerPort: 9446}]
    env: [{name: FNRUNNER_NO_NETWORK, value: "false"}]
    securityContext: {readOnlyRootFilesystem: false}
    volumeMounts:
    - {name: cache, mountPath: /tmp}
    - {name: kube-api-access-x7k2p, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  - {name: sidecar, image: registry.example/sidecar:v1.0.0}
  volumes:
  - {name: cache, persistentVolumeClaim: {claimName: cache}}
  - {name: kube-api-access-x7k2p, projected: {sources: [{serviceAccountToken: {path: token}}]}}
