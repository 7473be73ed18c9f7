#!/usr/bin/env bash
# Runs a command with a set of programs on its PATH. It installs them below /var/tmp, once, and needs no root.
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

# unpack_promtool takes promtool out of Debian's package, since conda-forge has none, and prints its directory.
unpack_promtool() {
  local dir=/var/tmp/fnrunner-promtool
  if [ ! -x $dir/promtool ] && command -v apt-get >/dev/null; then
    mkdir -p $dir/lists/partial
    local apt=(apt-get -qq -o Dir::State::lists="$dir/lists" -o Dir::Cache="$dir" -o Debug::NoLocking=true -o APT::Sandbox::User=root)
    (cd $dir && "${apt[@]}" update && "${apt[@]}" download prometheus) >&2 || return
    dpkg-deb --fsys-tarfile $dir/prometheus_*.deb | tar -x -C $dir --strip-components 3 ./usr/bin/promtool || return
    rm -rf $dir/lists $dir/*.deb $dir/*.bin
  fi
  echo $dir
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
    promtool=$(unpack_promtool)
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
