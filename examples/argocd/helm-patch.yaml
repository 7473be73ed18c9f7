# kubectl -n argocd patch deployment argocd-repo-server --patch-file helm-patch.yaml
spec:
  template:
    spec:
      initContainers:
      - name: fnrunner-tools
        image: fnrunner-cli # the name that `install --push-only` prints
        command: [kubectl-fnrunner, post-render, --install-helm-plugin]
        env:
        - {name: HELM_PLUGINS, value: /tools}
        securityContext:
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
        - {name: fnrunner-tools, mountPath: /tools}
      containers:
      - name: fnrunner-helm
        image: argocd # the repo server's own image, which has Helm
        command: [/var/run/argocd/argocd-cmp-server]
        env:
        - {name: FNRUNNER_NAMESPACE, value: argocd-functions}
        securityContext:
          runAsNonRoot: true
          runAsUser: 999 # remove on OpenShift
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
        - {name: var-files, mountPath: /var/run/argocd}
        - {name: plugins, mountPath: /home/argocd/cmp-server/plugins}
        - {name: fnrunner-helm-plugin, mountPath: /home/argocd/cmp-server/config/plugin.yaml, subPath: plugin.yaml}
        - {name: fnrunner-helm-tmp, mountPath: /tmp}
        - {name: fnrunner-tools, mountPath: /tools}
        - {name: fnrunner-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}
      volumes:
      - name: fnrunner-helm-plugin
        configMap: {name: fnrunner-helm-plugin}
      - name: fnrunner-helm-tmp
        emptyDir: {}
      - name: fnrunner-tools
        emptyDir: {}
      # The repo server mounts no token by itself.
      - name: fnrunner-token
        projected:
          sources:
          - serviceAccountToken: {path: token}
          - configMap: {name: kube-root-ca.crt}
