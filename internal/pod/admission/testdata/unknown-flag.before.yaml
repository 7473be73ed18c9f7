# The function's flag is given to the wrapper.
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
    args: [--strict]
