#!/usr/bin/env bash
# Runs a command with a set of programs on its PATH. It installs them from conda-forge below /var/tmp, once, and needs no root.
# Without micromamba, the command gets the machine's own programs.
#
#   tools.sh test CMD...      etcd and kube-apiserver, Python with pip and PyYAML, Node with npm, promtool, Helm 3 and 4, kustomize
#   tools.sh lint CMD...      the linters
#   tools.sh release CMD...   Helm, syft and cosign
set -euo pipefail

# install NAME PROGRAM PACKAGE... installs the packages unless that program is there, and prints their directory.
install() {
  local prefix=/var/tmp/fnrunner-$1 program=$2
  shift 2
  [ -x "$prefix/bin/$program" ] || micromamba create -y -q -p "$prefix" -c conda-forge "$@" >&2
  echo "$prefix/bin"
}

tools=${1:?usage: $0 test | lint | release CMD...}
shift
command -v micromamba >/dev/null || exec "$@"
case $tools in
  test)
    [ -n "${KUBEBUILDER_ASSETS:-}" ] || "$(dirname "$0")/cluster/cluster.sh" tools
    RUNTIMES=$(install runtimes npm python=3.12 pip pyyaml nodejs=22)
    HELM3=$(install helm3 helm kubernetes-helm=3.19)
    HELM4=$(install helm4 kustomize kubernetes-helm=4.2 kustomize=5.8)
    promtool=$(install prometheus promtool prometheus=2.34)
    export RUNTIMES HELM3 HELM4 PATH=$RUNTIMES:$promtool:$PATH
    ;;
  lint)
    golangci=$(install lint golangci-lint --no-deps golangci-lint=2.12)
    checkers=$(install checkers eslint shellcheck=0.11 ruff=0.16 mypy=2.3 eslint=10.1)
    actionlint=$(install actionlint actionlint actionlint)
    export CONDA_PREFIX=${checkers%/bin} PATH=$golangci:$checkers:$actionlint:$PATH
    ;;
  release)
    PATH=$(install release syft kubernetes-helm=4.2 syft cosign):$PATH
    ;;
  *)
    echo "$0: there is no set of programs named $tools" >&2
    exit 2
    ;;
esac
exec "$@"
