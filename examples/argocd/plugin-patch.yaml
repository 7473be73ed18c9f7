# kubectl -n argocd patch deployment argocd-repo-server --patch-file plugin-patch.yaml
spec:
  template:
    spec:
      containers:
      - name: fnrunner
        image: fnrunner-cli # the name that `install --push-only` prints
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
        - {name: fnrunner-plugin, mountPath: /home/argocd/cmp-server/config/plugin.yaml, subPath: plugin.yaml}
        - {name: fnrunner-tmp, mountPath: /tmp}
        - {name: fnrunner-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}
      volumes:
      - name: fnrunner-plugin
        configMap: {name: fnrunner-plugin}
      - name: fnrunner-tmp
        emptyDir: {}
      # The repo server mounts no token, and only this container gets one.
      - name: fnrunner-token
        projected:
          sources:
          - serviceAccountToken: {path: token}
          - configMap: {name: kube-root-ca.crt}
