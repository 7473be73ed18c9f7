# shim-patch.yaml, as values for Argo CD's own Helm chart. Apply rights.yaml too.
configs:
  cm:
    kustomize.buildOptions: --enable-alpha-plugins
repoServer:
  automountServiceAccountToken: true
  serviceAccount:
    name: argocd-repo-server # as in rights.yaml
  initContainers:
  - name: fnrunner-shim
    image: fnrunner-cli # the name that `install --push-only` prints
    command: [kubectl-fnrunner, shim, --install, /usr/local/sbin, --helm, --namespace, argocd-functions]
    securityContext:
      runAsNonRoot: true
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
    volumeMounts:
    - {name: fnrunner-shim, mountPath: /usr/local/sbin}
  volumeMounts:
  - {name: fnrunner-shim, mountPath: /usr/local/sbin} # first on the usual PATH
  volumes:
  - name: fnrunner-shim
    emptyDir: {}
