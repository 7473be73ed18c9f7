{{/* `make dist` fills in this template. A platform lists no files, so krew installs its whole archive. */ -}}
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: fnrunner
spec:
  version: {{.Version}}
  homepage: https://github.com/kubectl-fnrunner/fnrunner
  shortDescription: Run kpt (KRM) functions in warm pods
  description: |
    Evaluates and renders kpt packages without Docker. Each function runs in a
    pod of your cluster, which stays warm for the next call. It also lets
    unmodified kpt and kustomize run their functions there, and runs Python and
    Node scripts with no image to build.
  caveats: |
    Try a function on your current cluster:

      kubectl create deployment web --image nginx --dry-run=client -o yaml |
        kubectl fnrunner eval - -i set-namespace:v0.4.5 -o unwrap -- namespace=prod

    An administrator can add the webhook, for labelled pods and faster cold starts:

      kubectl fnrunner install --registry REGISTRY/PATH
  platforms:
  {{- range .Downloads}}
  - selector:
      matchLabels: {os: {{.OS}}, arch: {{.Arch -}} }
    uri: {{printf "%q" .URI}}
    sha256: "{{.SHA256}}"
    bin: {{.Program}}
  {{- end}}
