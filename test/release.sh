#!/usr/bin/env bash
# Goes from this platform's archive to a first result as a stranger would: with the real krew,
# in another folder, on the new cluster that CLUSTER_STATE names. Then tries `make install` and `go install`.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD arch=$(go env GOARCH) registry=10.200.0.1:5000
tools=${CLUSTER_TOOLS:-/var/tmp/fnrunner-tools${KUBERNETES_VERSION:+-$KUBERNETES_VERSION}}
krew=$tools/krew-v0.4.3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

step() { printf '==> %s\n' "$*"; }
fail() { echo "FAIL: $*" >&2; exit 1; }
# says TEXT COMMAND... runs a command that must succeed and print the text.
says() {
  local output
  output=$("${@:2}" 2>&1) && [[ $output == *"$1"* ]] || fail "want \"$1\" from ${*:2}:"$'\n'"$output"
}
# The checkout's bin/ is on the cluster's usual PATH, and not on this one.
stranger() {
  "$root/test/cluster/cluster.sh" exec env HOME="$work" KREW_ROOT="$work/krew" KREW_NO_UPGRADE_CHECK=1 KPT_IMAGE_PREFIX=$registry/fn \
    PATH="$work/krew/bin:$work/tools:$tools/bin:/usr/bin:/bin" "$@"
}

# first_result COMMAND... evaluates a function in a new pod.
first_result() {
  stranger kubectl create deployment web --image nginx --dry-run=client -o yaml |
    says "namespace: prod" stranger "$@" eval - -i set-namespace:v0.4.5 --fresh -o unwrap -- namespace=prod
}

step "Building the archive, and krew"
make -s dist functions PLATFORMS="linux/$arch" ARCHS="$arch" DIST="$work/dist" BASE_URL=https://downloads.example/fnrunner
[ -x "$krew/validate-krew-manifest" ] || GOBIN=$krew go install sigs.k8s.io/krew/cmd/{krew,validate-krew-manifest}@v0.4.3
mkdir "$work/tools"
ln -s "$krew/krew" "$work/tools/kubectl-krew"
test/cluster/cluster.sh exec .cache/push $registry/fn .cache/functions "$arch" >/dev/null 2>&1
cd "$work"

step "Installing it with krew"
(cd dist && sha256sum --quiet --check checksums.txt)
"$krew/validate-krew-manifest" -manifest dist/fnrunner.yaml -skip-install
# krew insists on an index, which it would clone from the internet.
git init -q krew/index/default
mkdir krew/index/default/plugins
says "kubectl fnrunner install --registry" stranger kubectl krew install --manifest dist/fnrunner.yaml --archive dist/*.tar.gz
[ -L krew/bin/kubectl-fnrunner ] || fail "krew made no link"
cmp "$root/LICENSE" krew/store/fnrunner/*/LICENSE
grep -q k8s.io/client-go krew/store/fnrunner/*/THIRD-PARTY-LICENSES || fail "the archive lacks the licences of its libraries"
rm -r dist

step "Using it"
first_result kubectl fnrunner
says "is installed" stranger kubectl fnrunner install --registry $registry/platform
first_result kubectl fnrunner
says "is uninstalled" stranger kubectl fnrunner uninstall
kinds=$(stranger kubectl api-resources --verbs list -o name | grep -v '^events\|^componentstatuses' | paste -sd,)
for _ in $(seq 50); do # a pod ends within moments
  objects=$(stranger kubectl get "$kinds" -A -o name 2>/dev/null)
  left=$(grep 'fnrunner\|set-namespace' <<<"$objects") || break
  sleep 0.2
done
[[ $objects == *namespace/default* && -z $left ]] || fail "uninstall left: $left"
says "Uninstalled" stranger kubectl krew uninstall fnrunner

step "Installing from source"
make -s -C "$root" install PREFIX="$work/my prefix" >/dev/null
says "fnrunner-wrapper" "$work/my prefix/bin/kubectl-fnrunner" install --registry $registry --dry-run
says "render" "$work/my prefix/bin/kubectl_complete-fnrunner" ren
first_result "$work/my prefix/bin/kubectl-fnrunner"

step "Installing with go install, from a local git URL"
module=github.com/kubectl-fnrunner/fnrunner
git init -q -b main source
(cd "$root" && git ls-files -z | xargs -0 cp --parents -t "$work/source")
git -C source add -A
git -C source -c user.name=test -c user.email=test@example.test commit -qm source
revision=$(git -C source rev-parse HEAD)
# The module cache is the developer's, so this version leaves it again.
modules=$(go env GOMODCACHE)
forget_version() {
  chmod -R u+w "$modules/$module"@*"${revision:0:12}"
  rm -rf "$work" "$modules/$module"@*"${revision:0:12}" "$modules/cache/download/$module/@v/"*"${revision:0:12}".*
}
trap forget_version EXIT
with_go=(env "GOMODCACHE=$modules" "GOCACHE=$(go env GOCACHE)" "GOPRIVATE=$module" "GOBIN=$work/gobin" "XDG_CACHE_HOME=$work/cache"
  GIT_CONFIG_COUNT=1 "GIT_CONFIG_KEY_0=url.file://$work/source.insteadOf" "GIT_CONFIG_VALUE_0=https://$module")
"${with_go[@]}" go install "$module/cmd/kubectl-fnrunner@$revision"
ln -s "$(go env GOROOT)/bin/go" tools/go
says "Building wrapper-server" stranger "${with_go[@]}" gobin/kubectl-fnrunner doctor
first_result "${with_go[@]}" gobin/kubectl-fnrunner
says "is installed" stranger "${with_go[@]}" gobin/kubectl-fnrunner install --registry $registry/built
echo "ok  	the release"
