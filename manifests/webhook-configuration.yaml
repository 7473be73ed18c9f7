# Generated from chart/templates/webhook-configuration.yaml by `make generate`.
# The webhook fills in each caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: fnrunner-webhook
  annotations:
    admissions.enforcer/disabled: "true" # Without this, AKS edits the selectors.
  labels:
    app.kubernetes.io/part-of: fnrunner
webhooks:
# This webhook runs first, and also adds what Pod Security asks for. If it fails, Pod Security refuses the pod.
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
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, fnrunner-system]}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  clientConfig:
    service: {name: fnrunner-webhook, namespace: fnrunner-system, path: /mutate-restricted}
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 10
# This webhook fails closed, since a pod that was admitted without its wrapper would never get one.
- name: evaluator.fnrunner.dev
  failurePolicy: Fail
  objectSelector:
    matchLabels:
      fn.kpt.dev/evaluator: "true"
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, fnrunner-system]}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  clientConfig:
    service: {name: fnrunner-webhook, namespace: fnrunner-system, path: /mutate}
  admissionReviewVersions: [v1]
  reinvocationPolicy: IfNeeded
  sideEffects: None
  timeoutSeconds: 10
# This webhook fails open, since Porch's pods arrive complete and an outage here must not stop Porch.
- name: porch.fnrunner.dev
  failurePolicy: Ignore
  objectSelector:
    matchExpressions:
    - {key: fn.kpt.dev/image, operator: Exists}
    - {key: fn.kpt.dev/evaluator, operator: NotIn, values: ["true"]}
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, fnrunner-system]}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  clientConfig:
    service: {name: fnrunner-webhook, namespace: fnrunner-system, path: /mutate}
  admissionReviewVersions: [v1]
  reinvocationPolicy: IfNeeded
  sideEffects: None
  timeoutSeconds: 5
# This webhook lets an unchanged manifest be applied again. If it fails, the update is refused as a change.
# Updates that leave the containers alone never reach it.
- name: reapply.fnrunner.dev
  failurePolicy: Ignore
  objectSelector:
    matchLabels:
      fn.kpt.dev/evaluator: "true"
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, fnrunner-system]}
  matchConditions:
  - {name: containers-change, expression: object.spec.containers != oldObject.spec.containers}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods], scope: Namespaced}
  clientConfig:
    service: {name: fnrunner-webhook, namespace: fnrunner-system, path: /reapply}
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 5
---
# These webhooks check the final pod, which a later mutating webhook may have changed.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: fnrunner-webhook
  annotations:
    admissions.enforcer/disabled: "true" # Without this, AKS edits the selectors.
  labels:
    app.kubernetes.io/part-of: fnrunner
webhooks:
- name: evaluator.fnrunner.dev
  failurePolicy: Fail
  objectSelector:
    matchLabels:
      fn.kpt.dev/evaluator: "true"
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, fnrunner-system]}
    - {key: fnrunner.dev/enforce, operator: DoesNotExist}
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
    - {key: fnrunner.dev/hash, operator: DoesNotExist}
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, fnrunner-system]}
    - {key: fnrunner.dev/enforce, operator: DoesNotExist}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  clientConfig:
    service: {name: fnrunner-webhook, namespace: fnrunner-system, path: /validate}
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 5
# This webhook checks the pods that their creator filled in, as the runner and --wrapper-image do.
# It must fail closed if the webhook has --allowed-images. Otherwise an outage here need not stop such pods.
- name: built.fnrunner.dev
  failurePolicy: Ignore
  objectSelector:
    matchExpressions:
    - {key: fnrunner.dev/hash, operator: Exists}
    - {key: fn.kpt.dev/evaluator, operator: NotIn, values: ["true"]}
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, fnrunner-system]}
    - {key: fnrunner.dev/enforce, operator: DoesNotExist}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  clientConfig:
    service: {name: fnrunner-webhook, namespace: fnrunner-system, path: /validate}
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 2
# In a namespace that enforces isolation, this webhook takes the place of the three above, and fails closed.
# It matches any value of the label, so that a misspelt level refuses pods.
- name: enforce.fnrunner.dev
  failurePolicy: Fail
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, fnrunner-system]}
    - {key: fnrunner.dev/enforce, operator: Exists}
  matchConditions:
  - name: is-evaluator
    expression: >-
      has(object.metadata.labels) && ('fnrunner.dev/hash' in object.metadata.labels || 'fn.kpt.dev/image' in object.metadata.labels ||
      ('fn.kpt.dev/evaluator' in object.metadata.labels && object.metadata.labels['fn.kpt.dev/evaluator'] == 'true'))
  - name: containers-change
    expression: >-
      request.operation == 'CREATE' || object.spec.containers != oldObject.spec.containers ||
      (has(object.spec.initContainers) && has(oldObject.spec.initContainers) && object.spec.initContainers != oldObject.spec.initContainers)
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods], scope: Namespaced}
  clientConfig:
    service: {name: fnrunner-webhook, namespace: fnrunner-system, path: /enforce}
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 10
- name: warn.fnrunner.dev
  failurePolicy: Ignore
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, fnrunner-system]}
    - {key: fnrunner.dev/enforce, operator: DoesNotExist}
    - {key: fnrunner.dev/warn, operator: Exists}
  matchConditions:
  - name: is-evaluator
    expression: >-
      has(object.metadata.labels) && ('fnrunner.dev/hash' in object.metadata.labels || 'fn.kpt.dev/image' in object.metadata.labels ||
      ('fn.kpt.dev/evaluator' in object.metadata.labels && object.metadata.labels['fn.kpt.dev/evaluator'] == 'true'))
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  clientConfig:
    service: {name: fnrunner-webhook, namespace: fnrunner-system, path: /warn}
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 5
# This webhook only logs. A pod with its own command is not pinned, so its digest is known only once its node reports it.
- name: start.fnrunner.dev
  failurePolicy: Ignore
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, fnrunner-system]}
  matchConditions:
  - name: is-evaluator
    expression: >-
      has(object.metadata.labels) && ('fnrunner.dev/hash' in object.metadata.labels || 'fn.kpt.dev/image' in object.metadata.labels ||
      ('fn.kpt.dev/evaluator' in object.metadata.labels && object.metadata.labels['fn.kpt.dev/evaluator'] == 'true'))
  - name: is-not-pinned
    expression: object.spec.containers.exists(c, c.name == 'function' && !c.image.contains('@'))
  - name: image-id-changes
    expression: >-
      has(object.status.containerStatuses) && object.status.containerStatuses.exists(s, s.name == 'function' && s.imageID != '' &&
      !(has(oldObject.status.containerStatuses) && oldObject.status.containerStatuses.exists(o, o.name == s.name && o.imageID == s.imageID)))
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status], scope: Namespaced}
  clientConfig:
    service: {name: fnrunner-webhook, namespace: fnrunner-system, path: /start}
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 1
# This webhook fails open, so that the template can be fixed while the webhook is down.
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
