# Two Tekton Tasks. Run them with `serviceAccountName: fnrunner`, and give `fnrunner-image`
# the name of fnrunner-cli that `install --push-only` prints.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fnrunner
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fnrunner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fnrunner-user
subjects:
- kind: ServiceAccount
  name: fnrunner
---
apiVersion: tekton.dev/v1
kind: Task
metadata:
  name: kpt-render
spec:
  description: Renders a kpt package in place.
  params:
  - name: fnrunner-image
  - {name: path, default: .}
  workspaces:
  - name: source
  stepTemplate:
    workingDir: $(workspaces.source.path)
    securityContext: {runAsUser: 65532} # who owns the checkout; remove on OpenShift
  steps:
  - name: render
    image: $(params.fnrunner-image)
    command: [kubectl-fnrunner, render, --, $(params.path)]
---
apiVersion: tekton.dev/v1
kind: Task
metadata:
  name: kustomize-build
spec:
  description: Builds a kustomization into a file, with its functions in pods.
  params:
  - name: fnrunner-image
  - {name: kubectl-image, description: Any image with kubectl on its PATH.}
  - {name: path, default: .}
  - {name: output, default: built.yaml}
  workspaces:
  - name: source
  volumes:
  - {name: tools, emptyDir: {}}
  stepTemplate:
    workingDir: $(workspaces.source.path)
    securityContext: {runAsUser: 65532} # who owns the checkout; remove on OpenShift
    volumeMounts:
    - {name: tools, mountPath: /usr/local/sbin} # first on the usual PATH
  steps:
  - name: install-shim
    image: $(params.fnrunner-image)
    command: [kubectl-fnrunner, shim, --install, /usr/local/sbin]
  - name: build
    image: $(params.kubectl-image)
    command: [kubectl, kustomize, --enable-alpha-plugins, -o, $(params.output), --, $(params.path)]
