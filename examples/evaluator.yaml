# The label fn.kpt.dev/evaluator makes the webhook inject the wrapper into each pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: set-namespace
spec:
  selector:
    matchLabels:
      app: set-namespace
  template:
    metadata:
      labels:
        app: set-namespace
        fn.kpt.dev/evaluator: "true"
    spec:
      containers:
      - name: function
        image: ghcr.io/kptdev/krm-functions-catalog/set-namespace:v0.4.5
