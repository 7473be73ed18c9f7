#!/usr/bin/env bash
# Installs the programs that the tests use from conda-forge, each set once, and prints their directory. Needs no root.
#
#   tools.sh runtimes   Python with pip and PyYAML, and Node with npm
#   tools.sh helm3      Helm 3
#   tools.sh helm4      Helm 4 and kustomize
#   tools.sh prometheus promtool
set -euo pipefail

install() {
  local prefix=/var/tmp/fnrunner-$1 last=$2
  shift 2
  [ -x "$prefix/bin/$last" ] || micromamba create -y -q -p "$prefix" -c conda-forge "$@" >&2
  echo "$prefix/bin"
}

case ${1:-} in
  runtimes) install runtimes npm python=3.12 pip pyyaml nodejs=22 ;;
  helm3) install helm3 helm kubernetes-helm=3.19 ;;
  helm4) install helm4 kustomize kubernetes-helm=4.2 kustomize=5.8 ;;
  prometheus) install prometheus promtool prometheus=2.34 ;;
  *) echo "usage: $0 runtimes | helm3 | helm4 | prometheus" >&2; exit 2 ;;
esac
