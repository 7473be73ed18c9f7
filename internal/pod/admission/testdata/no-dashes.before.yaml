# A program follows the wrapper with no "--".
apiVersion: v1
kind: Pod
metadata:
  name: f
  labels: {fn.kpt.dev/evaluator: "true"}
spec:
  containers:
  - name: function
    image: registry.example/fn:v1.0.0
    command: [/wrapper-server-tools/wrapper-server]
    args: [--port, "9000", /fn]
