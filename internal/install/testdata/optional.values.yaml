image: {registry: registry.example/platform, tag: v1.2.3+build, pullSecret: pull}
clusterTemplate:
  rewrites: ghcr.io=registry.example/ghcr
webhook:
  replicas: 3
  resources: {limits: {memory: 1Gi}}
  tolerations: [{key: dedicated, operator: Exists}]
  nodeSelector: {pool: system}
  priorityClassName: system-cluster-critical
  podLabels: {team: platform}
  extraArgs: [--shutdown-delay=10s]
runner: {enabled: true, tlsSecret: runner-tls, replicas: 1, extraArgs: [--tag-ttl=5m]}
certManager: {enabled: true}
networkPolicy:
  enabled: true
  admissionFrom: [{ipBlock: {cidr: 10.0.0.0/28}}]
