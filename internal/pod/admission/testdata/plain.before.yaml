# What `kubectl run` with the label gives.
apiVersion: v1
kind: Pod
metadata:
  name: f
  labels: {fn.kpt.dev/evaluator: "true"}
spec:
  serviceAccountName: default
  containers:
  - name: f
    image: registry.example/fn:v1.0.0
    volumeMounts:
    - {name: kube-api-access-x7k2p, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  volumes:
  - {name: kube-api-access-x7k2p, projected: {sources: [{serviceAccountToken: {path: token}}]}}
