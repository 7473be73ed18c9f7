# Lets Argo CD's kustomize run container functions, and its Helm run charts' pipelines. Apply rights.yaml, then:
#   kubectl -n argocd patch configmap argocd-cm -p '{"data": {"kustomize.buildOptions": "--enable-alpha-plugins"}}'
#   kubectl -n argocd patch deployment argocd-repo-server --patch-file shim-patch.yaml
spec:
  template:
    spec:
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
      containers:
      - name: argocd-repo-server
        volumeMounts:
        - {name: fnrunner-shim, mountPath: /usr/local/sbin} # first on the usual PATH
        - {name: fnrunner-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}
      volumes:
      - name: fnrunner-shim
        emptyDir: {}
      # The repo server mounts no token by itself.
      - name: fnrunner-token
        projected:
          sources:
          - serviceAccountToken: {path: token}
          - configMap: {name: kube-root-ca.crt}
