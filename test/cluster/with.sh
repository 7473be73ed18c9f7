#!/usr/bin/env bash
# Runs a test command with CLUSTER_STATE naming a cluster of its own, which is removed afterwards.
# With E2E_CLUSTER set to a CLUSTER_STATE folder, that cluster is used and kept.
set -euo pipefail
cluster=$(cd "$(dirname "$0")" && pwd)/cluster.sh

export CLUSTER_STATE=${E2E_CLUSTER:-/var/tmp/fnrunner-e2e-$$}
[ -n "${E2E_CLUSTER:-}" ] || trap '"$cluster" down' EXIT
if "$cluster" up; then
  "$@"
elif [ "${CI:-}" = true ]; then
  echo "FAIL: $1 needs the cluster, and CI=true forbids skipping it." >&2
  exit 1
else
  echo "SKIPPED: $1, since the cluster cannot start here." | tee -a "${SKIPPED:-/dev/null}" >&2
fi
