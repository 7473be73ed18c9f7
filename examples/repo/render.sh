#!/usr/bin/env bash
# Checks every source against the policy, and writes its manifests to rendered/.
# With --diff --exit-code it writes no manifest, and also fails if rendered/ is stale.
set -o pipefail
cd "$(dirname "$0")" || exit
status=0

kubectl fnrunner render apps --recursive --keep-going --quiet --policy policy --sarif sarif/apps.sarif \
  --drop-local-config -o rendered/kpt --overwrite "$@" || status=1

kustomize build overlays/prod |
  kubectl fnrunner post-render --quiet --pipeline policy --sarif sarif/prod.sarif |
  kubectl fnrunner sink rendered/prod --overwrite "$@" || status=1

kubectl fnrunner shim --helm -- helm template blog charts/blog --include-crds |
  kubectl fnrunner post-render --quiet --pipeline policy --sarif sarif/blog.sarif |
  kubectl fnrunner sink rendered/blog --overwrite "$@" || status=1

exit $status
