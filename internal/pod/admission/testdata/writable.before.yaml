# A directory of the image is made writable.
apiVersion: v1
kind: Pod
metadata:
  name: f
  labels: {fn.kpt.dev/evaluator: "true"}
  annotations: {fnrunner.dev/writable: /helm}
spec:
  containers:
  - {name: function, image: "registry.example/fn:v1.0.0"}
