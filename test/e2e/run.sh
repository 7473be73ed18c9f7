#!/usr/bin/env bash
# Compiles the end-to-end tests here, and runs them inside the cluster that CLUSTER_STATE names.
set -euo pipefail
cd "$(dirname "$0")/../.."

# The real Helm 3, Helm 4 and kustomize.
export HELM3=/var/tmp/fnrunner-helm3/bin HELM4=/var/tmp/fnrunner-helm4/bin
[ -x $HELM3/helm ] || micromamba create -y -q -p "$(dirname $HELM3)" -c conda-forge kubernetes-helm=3.19
[ -x $HELM4/kustomize ] || micromamba create -y -q -p "$(dirname $HELM4)" -c conda-forge kubernetes-helm=4.2 kustomize=5.8

make -s build functions
E2E=1 test/go-test.sh -count=1 -parallel 4 -timeout 40m -exec "'$PWD/test/cluster/cluster.sh' exec" ./test/e2e "$@"
