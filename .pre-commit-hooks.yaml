- id: fnrunner-render
  name: Check the changed kpt packages
  description: Fails if a pipeline fails, or would change a file. It needs the plugin on PATH, and a cluster.
  entry: kubectl-fnrunner render --recursive --keep-going --quiet --diff --exit-code
  language: system
  # One process shares its pods among all packages.
  require_serial: true
  # Such a file name would be read as a flag.
  exclude: ^-
