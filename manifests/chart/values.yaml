image:
  # The repository that `kubectl fnrunner install --push-only --registry` pushed to. It is required.
  registry: ""
  # The images' tag. It defaults to the version of the plugin that was built or released with this chart.
  tag: ""
  # Digests by image, such as {fnrunner-webhook: "sha256:…"}.
  digests: {}
  # A Secret for that registry. Each namespace that runs functions needs it too, for the wrapper.
  pullSecret: ""
  # The images' architectures. If any are listed, the servers run only on such nodes.
  architectures: []

# Only the functions of these repositories may run. An entry may end in /*. An empty list allows all.
allowedImages: []

# How the webhook and the runner look up functions' images.
registries:
  # Each is FROM=TO. http://TO needs no TLS.
  mirrors: []
  # Each HOST[:PORT] needs no TLS.
  plainHTTP: []
  # PEM certificates to trust, beside the system's.
  ca: ""
  # Loopback or link-local CIDRs in which a registry may be.
  allowedNetworks: []
  # Use the servers' workload identity, on EKS or GKE.
  cloudCredentials: false
  # The webhook may read pull secrets in these namespaces.
  pullSecretsFrom: []

# Environment variables for both servers, such as {HTTPS_PROXY: "http://proxy:3128"}.
env: {}

# The data of the cluster's pod template, which is the ConfigMap kpt-function-eval-pod-template.
# Each value is a string, such as {rewrites: "ghcr.io=registry.example/ghcr"}.
clusterTemplate: {}

webhook:
  replicas: 2
  # The API server calls this port. Any other than 10250 moves the metrics to the port after it.
  port: 10250
  # Use the nodes' network, for a control plane that cannot reach pods. It needs another port.
  hostNetwork: false
  # Serve the certificate in this Secret. By default the webhook makes and renews its own.
  tlsSecret: ""
  resources:
    requests: {cpu: 20m, memory: 48Mi}
    limits: {memory: 512Mi}
  tolerations: []
  nodeSelector: {kubernetes.io/os: linux}
  priorityClassName: ""
  podLabels: {}
  serviceAccountAnnotations: {}
  extraArgs: []

runner:
  # Whoever reaches the runner can run any allowed image, and a chart cannot test that NetworkPolicy is enforced.
  # So the runner needs either tlsSecret or allowOpen.
  enabled: false
  # A Secret with tls.crt and tls.key. Callers need a client certificate that its ca.crt has signed.
  tlsSecret: ""
  # Rely on the runner's NetworkPolicy alone. `kubectl fnrunner doctor` tests it.
  allowOpen: false
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 2Gi}
  tolerations: []
  nodeSelector: {kubernetes.io/os: linux}
  priorityClassName: ""
  podLabels: {}
  serviceAccountAnnotations: {}
  extraArgs: []

# Have cert-manager issue the webhook's certificate.
certManager:
  enabled: false
  # An issuer that puts ca.crt into the Secret, such as {kind: ClusterIssuer, name: internal}. By default the chart makes a CA.
  issuerRef: {}

# These need the Prometheus operator.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# Limit who can connect to the webhook. The runner always has a NetworkPolicy.
networkPolicy:
  enabled: false
  # NetworkPolicy peers that may call the webhook. They must include the API server. An empty list allows all.
  admissionFrom: []
  # NetworkPolicy peers that may read the webhook's metrics. An empty list allows all.
  metricsFrom: []
