# The webhook fills in each caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: fnrunner-webhook
  annotations:
    admissions.enforcer/disabled: "true" # or AKS edits the selectors
webhooks:
# Comes first, and also adds what Pod Security asks for. If it fails, Pod Security refuses the pod.
- name: restricted.fnrunner.dev
  failurePolicy: Ignore
  objectSelector:
    matchLabels:
      fn.kpt.dev/evaluator: "true"
    matchExpressions:
    - {key: fnrunner.dev/hash, operator: DoesNotExist}
  namespaceSelector:
    matchLabels:
      pod-security.kubernetes.io/enforce: restricted
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: [kube-system, fnrunner-system]
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  clientConfig:
    service: {name: fnrunner-webhook, namespace: fnrunner-system, path: /mutate-restricted}
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 10
# Fails closed: a pod that was let through unfilled would stay so.
- name: evaluator.fnrunner.dev
  failurePolicy: Fail
  objectSelector:
    matchLabels:
      fn.kpt.dev/evaluator: "true"
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: [kube-system, fnrunner-system]
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  clientConfig:
    service: {name: fnrunner-webhook, namespace: fnrunner-system, path: /mutate}
  admissionReviewVersions: [v1]
  reinvocationPolicy: IfNeeded
  sideEffects: None
  timeoutSeconds: 10
# Fails open: Porch's pods arrive complete, and an outage here must not stop Porch.
- name: porch.fnrunner.dev
  failurePolicy: Ignore
  objectSelector:
    matchExpressions:
    - {key: fn.kpt.dev/image, operator: Exists}
    - {key: fn.kpt.dev/evaluator, operator: NotIn, values: ["true"]}
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: [kube-system, fnrunner-system]
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  clientConfig:
    service: {name: fnrunner-webhook, namespace: fnrunner-system, path: /mutate}
  admissionReviewVersions: [v1]
  reinvocationPolicy: IfNeeded
  sideEffects: None
  timeoutSeconds: 5
---
# The same check on the final pod, which a later mutating webhook may have changed.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: fnrunner-webhook
  annotations:
    admissions.enforcer/disabled: "true" # or AKS edits the selectors
webhooks:
- name: evaluator.fnrunner.dev
  failurePolicy: Fail
  objectSelector:
    matchLabels:
      fn.kpt.dev/evaluator: "true"
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: [kube-system, fnrunner-system]
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  clientConfig:
    service: {name: fnrunner-webhook, namespace: fnrunner-system, path: /validate}
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 10
- name: porch.fnrunner.dev
  failurePolicy: Ignore
  objectSelector:
    matchExpressions:
    - {key: fn.kpt.dev/image, operator: Exists}
    - {key: fn.kpt.dev/evaluator, operator: NotIn, values: ["true"]}
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: [kube-system, fnrunner-system]
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  clientConfig:
    service: {name: fnrunner-webhook, namespace: fnrunner-system, path: /validate}
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 5
# Fails open, so that the template can be mended while the webhook is down. A broken one then stops new pods.
- name: template.fnrunner.dev
  failurePolicy: Ignore
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: fnrunner-system
  matchConditions:
  - {name: the-template, expression: object.metadata.name == 'kpt-function-eval-pod-template'}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps], scope: Namespaced}
  clientConfig:
    service: {name: fnrunner-webhook, namespace: fnrunner-system, path: /validate-template}
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 10
