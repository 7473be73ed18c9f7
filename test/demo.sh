#!/usr/bin/env bash
# Installs fnrunner and runs set-namespace on a copy of examples/shop: on the
# local test cluster or, with REGISTRY set, on the current kubeconfig context.
set -euo pipefail
cd "$(dirname "$0")/.."

step() { printf '\n==> %s\n' "$*"; }

if [ -n "${REGISTRY:-}" ]; then
  command -v kubectl >/dev/null || { echo "The demo needs kubectl on PATH." >&2; exit 1; }
  archs=$(kubectl get nodes -l kubernetes.io/os=linux -o 'jsonpath={range .items[*]}{.status.nodeInfo.architecture}{"\n"}{end}' | sort -u | xargs)
  [ -n "$archs" ] || { echo "The current context has no Linux node." >&2; exit 1; }
  on_cluster=(env "PATH=$PWD/bin:$PATH")
  enter="export PATH=$(printf %q "$PWD/bin"):\$PATH"
  leave="kubectl fnrunner uninstall"
else
  step "Starting a local Kubernetes"
  test/cluster/cluster.sh up
  REGISTRY=10.200.0.1:5000
  archs=$(go env GOARCH)
  on_cluster=(test/cluster/cluster.sh exec)
  enter="test/cluster/cluster.sh exec env KPT_IMAGE_PREFIX=$REGISTRY/fn bash    # a shell that can reach the cluster"
  leave="make demo-down"
fi

step "Building fnrunner and three catalog functions for $archs (minutes, the first time)"
make -s build functions ARCHS="$archs"

step "Installing fnrunner"
"${on_cluster[@]}" kubectl fnrunner install --registry "$REGISTRY"

step "Pushing the functions"
# shellcheck disable=SC2086 # one word for each architecture
prefix=$("${on_cluster[@]}" .cache/push "$REGISTRY/fn" .cache/functions $archs)

work=$(mktemp -d "${TMPDIR:-/tmp}/fnrunner-demo.XXXXXX")
cp -R examples/shop "$work/"
command=(kubectl fnrunner eval "$work/shop" --image "$prefix/set-namespace:latest" --)

step "${command[*]} namespace=staging"
"${on_cluster[@]}" "${command[@]}" namespace=staging

step "What changed"
if diff -ru examples/shop "$work/shop"; then
  echo "The function changed nothing." >&2
  exit 1
fi

cat <<END

The pod is warm now. To go on:

  $enter
  ${command[*]} namespace=prod
  kubectl fnrunner render $work/shop --image-prefix $prefix
  kubectl fnrunner list

To clean up: $leave
END
