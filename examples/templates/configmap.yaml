# With this name, the ConfigMap is the pod template for every pod that fnrunner creates in its namespace.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kpt-function-eval-pod-template
data:
  template: |
    apiVersion: v1
    kind: Pod
    metadata:
      labels:
        team: platform
    spec:
      initContainers:
      - name: copy-wrapper-server # its image and command are filled in
        resources:
          limits: {memory: 64Mi}
      containers:
      - name: function
        resources:
          limits: {memory: 512Mi}
  serviceTemplate: |
    apiVersion: v1
    kind: Service
    metadata:
      labels:
        team: platform
  overlays: |
    - images: [ghcr.io/kptdev/krm-functions-catalog/starlark]
      spec:
        containers:
        - name: function
          resources:
            limits: {memory: 4Gi}
