# Generated from chart/templates/policy.yaml by `make generate`.
# Updates are judged inside the API server, so that no update, finalizer or
# deletion ever waits for the webhook.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fnrunner-evaluators
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status]}
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values: [kube-system, fnrunner-system]
  variables:
  - name: before
    expression: >-
      !has(oldObject.metadata.labels) ? [] : ['fn.kpt.dev/evaluator', 'fn.kpt.dev/image', 'fnrunner.dev/hash'].filter(key,
      key in oldObject.metadata.labels && (key != 'fn.kpt.dev/evaluator' || oldObject.metadata.labels[key] == 'true'))
  - name: after
    expression: >-
      !has(object.metadata.labels) ? [] : ['fn.kpt.dev/evaluator', 'fn.kpt.dev/image', 'fnrunner.dev/hash'].filter(key,
      key in object.metadata.labels && (key != 'fn.kpt.dev/evaluator' || object.metadata.labels[key] == 'true'))
  validations:
  - expression: variables.after.all(key, key in variables.before)
    message: a pod cannot be made an evaluator after its creation; create it anew with the label
  - expression: >-
      size(variables.before) == 0 || object.spec.containers.filter(c, c.name == 'function').map(c, c.image) ==
      oldObject.spec.containers.filter(c, c.name == 'function').map(c, c.image)
    message: an evaluator's function image cannot be changed, since its argv came from that image; create a new pod
  - expression: >-
      size(variables.before) == 0 || !has(oldObject.spec.initContainers) ||
      object.spec.initContainers.filter(c, c.name in ['copy-wrapper-server', 'fnrunner-seed']).map(c, c.image) ==
      oldObject.spec.initContainers.filter(c, c.name in ['copy-wrapper-server', 'fnrunner-seed']).map(c, c.image)
    message: the images that supply an evaluator's wrapper cannot be changed; create a new pod
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fnrunner-evaluators
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  policyName: fnrunner-evaluators
  validationActions: [Deny]
