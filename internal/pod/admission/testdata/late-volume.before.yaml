# Another webhook has added a volume since the first pass.
apiVersion: v1
kind: Pod
metadata:
  name: f
  labels: {fn.kpt.dev/evaluator: "true"}
spec:
  containers:
  - name: function
    image: registry.example/fn:v1.0.0
    env: [{name: FNRUNNER_KEEP_MOUNTS, value: "[]"}]
    volumeMounts: [{name: agent, mountPath: /agent}]
  volumes: [{name: agent, emptyDir: {medium: Memory}}]
