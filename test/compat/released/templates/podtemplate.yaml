# Used with --function-pod-template functions.
apiVersion: v1
kind: PodTemplate
metadata:
  name: functions
template:
  spec:
    containers:
    - name: function
      image: replaced # the API server insists on one
      env:
      - {name: REGION, value: eu-west}
