#!/usr/bin/env bash
# Compiles the end-to-end tests here, and runs them inside the cluster that CLUSTER_STATE names.
set -euo pipefail
cd "$(dirname "$0")/../.."

make -s build functions
E2E=1 test/tools.sh test test/go-test.sh -count=1 -parallel 4 -timeout 40m -exec "'$PWD/test/cluster/cluster.sh' exec" ./test/e2e "$@"
