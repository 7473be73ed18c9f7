#!/usr/bin/env bash
# A real single-node Kubernetes (etcd, API server, controller manager, scheduler, kubelet,
# kube-proxy, containerd, runc) and an OCI registry, with no Docker and no image pulled from outside.
# Everything runs in its own network and mount namespaces, with no route off the machine. Needs root.
#
#   cluster.sh up | down      start it, after installing what it needs; or remove it
#   cluster.sh exec CMD...    run CMD on the node, with KUBECONFIG set and bin/ on PATH
#   cluster.sh check          say what this machine lacks to run it
#   cluster.sh tools          only install Kubernetes and etcd, which needs micromamba and no root
#
# Clusters with different CLUSTER_STATE folders run side by side. Tried on Debian 12 with cgroup v1 only.
set -euo pipefail

STATE=${CLUSTER_STATE:-/var/tmp/fnrunner-cluster}
TOOLS=${CLUSTER_TOOLS:-/var/tmp/fnrunner-tools}
CGROUP=$(basename "$STATE")
NODE_IP=10.200.0.1
REGISTRY=$NODE_IP:5000
POD_CIDR=10.244.0.0/16
SERVICE_CIDR=10.96.0.0/16
DEBS=(containerd runc containernetworking-plugins docker-registry dnsmasq-base iptables conntrack iproute2
  busybox-static openssl procps)
PATH=$(cd "$(dirname "$0")/../.." && pwd)/bin:$TOOLS/bin:$PATH:/usr/sbin:/sbin
export KUBECONFIG=$STATE/kubeconfig

have() { command -v "$1" >/dev/null; }
have_debs() { [ "$(dpkg-query -W -f '${db:Status-Status}\n' "${DEBS[@]}" 2>/dev/null | grep -cx installed)" = ${#DEBS[@]} ]; }
have_kubernetes() { [ -x "$TOOLS/bin/kubelet" ] && [ -x "$TOOLS/bin/etcd" ] && [ -x "$TOOLS/bin/kubectl" ]; }

check() {
  local lacks=()
  if [ "$(uname -s)" != Linux ]; then
    lacks+=("Linux")
  else
    have_debs || have apt-get || lacks+=("apt, to install containerd, runc and a registry")
    have_kubernetes || have micromamba || lacks+=("micromamba, to install Kubernetes from conda-forge")
    if [ "$(id -u)" != 0 ]; then
      lacks+=("root")
    elif ! unshare --net --mount --pid --fork true 2>/dev/null; then
      lacks+=("the right to create namespaces (in a container: --privileged)")
    fi
  fi
  [ ${#lacks[@]} = 0 ] && return
  echo "The test cluster cannot start. This machine lacks:" >&2
  printf '  - %s\n' "${lacks[@]}" >&2
  echo "To try fnrunner on a cluster of your own: make demo REGISTRY=<a repository that its nodes can pull from>" >&2
  return 1
}

install_tools() {
  if ! have_debs; then
    echo "installing ${DEBS[*]}" >&2
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${DEBS[@]}" >/dev/null
  fi
  tools
}

tools() {
  if ! have_kubernetes; then
    echo "installing Kubernetes into $TOOLS" >&2
    micromamba create -y -q -p "$TOOLS" -c conda-forge kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd
  fi
}

wait_for() {
  local what=$1; shift
  for _ in $(seq 450); do "$@" >/dev/null 2>&1 && return; sleep 0.2; done
  echo "timed out waiting for $what; logs are in $STATE/log" >&2
  return 1
}

start() { local name=$1; shift; "$@" >"$STATE/log/$name.log" 2>&1 & echo $! >"$STATE/$name.pid"; }

write_config() {
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -keyout tls.key -out tls.crt -subj /CN=kubernetes \
    -addext "subjectAltName=IP:$NODE_IP,IP:10.96.0.1,DNS:kubernetes.default.svc,DNS:kubernetes.default.svc.cluster.local" 2>/dev/null
  local token; token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  kubectl config set-cluster test --server "https://$NODE_IP:6443" --certificate-authority tls.crt --embed-certs
  kubectl config set-credentials admin --token "$token"
  kubectl config set-context test --cluster test --user admin
  kubectl config use-context test

  cat >registry.yaml <<END
version: 0.1
storage: {filesystem: {rootdirectory: $STATE/registry}, delete: {enabled: true}}
http: {addr: "$REGISTRY"}
END
  mkdir -p cni "hosts/$REGISTRY"
  printf 'server = "http://%s"\n[host."http://%s"]\n' "$REGISTRY" "$REGISTRY" >"hosts/$REGISTRY/hosts.toml"
  cat >cni/10-pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
 "hairpinMode": true, "ipam": {"type": "host-local", "dataDir": "$STATE/ipam", "subnet": "$POD_CIDR",
 "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
  # restrict_oom_score_adj and KubeletInUserNamespace let the node run without CAP_SYS_RESOURCE.
  cat >containerd.toml <<END
version = 2
root = "$STATE/containerd"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$REGISTRY/pause:1"
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = { bin_dir = "/usr/lib/cni", conf_dir = "$STATE/cni" }
  registry = { config_path = "$STATE/hosts" }
END
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
featureGates: {KubeletInUserNamespace: true}
cgroupDriver: cgroupfs
cgroupsPerQOS: true
cgroupRoot: /$CGROUP
enforceNodeAllocatable: []
failSwapOn: false
resolvConf: ""
clusterDomain: cluster.local
clusterDNS: [$NODE_IP]
podLogsDir: $STATE/log/pods
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
imageGCHighThresholdPercent: 100
registryPullQPS: 0
END
}

# Busybox serves as the sandbox image, and as a base for images that need a shell.
import_pause_image() {
  mkdir -p pause/root/bin
  cp /bin/busybox pause/root/bin/
  tar -C pause/root -cf pause/layer.tar .
  printf '{"architecture":"%s","os":"linux","config":{"Entrypoint":["/bin/busybox","sleep","2147483647"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$(sha256sum pause/layer.tar | cut -d' ' -f1)" >pause/config.json
  printf '[{"Config":"config.json","RepoTags":["%s/pause:1"],"Layers":["layer.tar"]}]' "$REGISTRY" >pause/manifest.json
  tar -C pause -c manifest.json config.json layer.tar | ctr -n k8s.io images import -
}

# Answers NAME.NAMESPACE.svc[.cluster.local] with the Service's cluster IP.
serve_dns() {
  mkdir -p dns
  dnsmasq --keep-in-foreground --no-resolv --no-hosts --user=root --pid-file= --hostsdir="$STATE/dns" \
    --local=/#/ --bind-interfaces --listen-address=$NODE_IP &
  while sleep 0.2; do # the API server ends every watch within an hour
    kubectl get services -A --watch -o 'jsonpath={.spec.clusterIP} {.metadata.name}.{.metadata.namespace}.svc{"\n"}' || true
  done | while read -r ip name; do echo "$ip $name.cluster.local $name" >"dns/$name"; done
}

# Runs as PID 1 of the node's namespaces, so ending it ends every process and mount of the cluster.
node() {
  cd "$STATE"
  mount --make-rshared /
  for d in /run /var/lib/{kubelet,cni} /var/log/containers; do mkdir -p "$d"; mount -t tmpfs tmpfs "$d"; done
  cgroups | xargs mkdir -p
  echo "nameserver $NODE_IP" >resolv.conf
  mount --bind resolv.conf /etc/resolv.conf
  ip link set lo up
  ip link add node0 type veth peer name dead-end
  ip addr add $NODE_IP/24 dev node0
  ip link set node0 up
  ip link set dead-end up
  ip route add $SERVICE_CIDR dev node0
  sysctl -qw net.ipv4.ip_forward=1
  write_config >/dev/null

  start etcd etcd --data-dir etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  start registry docker-registry serve registry.yaml
  start containerd containerd --config containerd.toml
  start apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $NODE_IP \
    --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv --authorization-mode RBAC \
    --service-account-key-file tls.key --service-account-signing-key-file tls.key \
    --service-account-issuer https://kubernetes.default.svc --service-cluster-ip-range $SERVICE_CIDR \
    --allow-privileged --kubelet-preferred-address-types InternalIP
  wait_for containerd ctr version
  import_pause_image >/dev/null
  wait_for "the API server" kubectl get --raw /readyz
  start controller-manager kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --root-ca-file tls.crt --service-account-private-key-file tls.key
  start scheduler kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
  start kubelet kubelet --config kubelet.yaml --kubeconfig kubeconfig --root-dir "$STATE/kubelet" \
    --cert-dir "$STATE/kubelet-pki" --node-ip $NODE_IP --hostname-override node
  start proxy kube-proxy --kubeconfig kubeconfig --hostname-override node --cluster-cidr $POD_CIDR \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
  start dns serve_dns
  wait_for "the node" kubectl wait --for condition=Ready node/node --timeout 0
  wait_for "the default service account" kubectl get serviceaccount default
  touch ready
  wait
}

# A kubelet removes the pod cgroups that it does not know, so each cluster has a cgroup tree of its own.
cgroups() { findmnt -lnt cgroup,cgroup2 -o TARGET | sed "s|$|/$CGROUP|"; }
# After a reboot the pid file names some other process, so its command line is checked too.
running() { [ -e "$STATE/pid" ] && grep -qas kill-child "/proc/$(cat "$STATE/pid")/cmdline"; }
node_pid() { { running && pgrep -P "$(cat "$STATE/pid")"; } || { echo "no cluster is running; start it with: $0 up" >&2; return 1; }; }
settled() { [ -e "$STATE/ready" ] || ! kill -0 $!; }

up() {
  if [ -e "$STATE/ready" ] && node_pid >/dev/null 2>&1; then
    echo "cluster is already up; its registry is $REGISTRY"
    return
  fi
  check
  install_tools
  down
  mkdir -p "$STATE/log"
  setsid unshare --net --mount --pid --fork --kill-child --mount-proc "$(realpath "$0")" node \
    </dev/null >"$STATE/log/node.log" 2>&1 &
  echo $! >"$STATE/pid"
  wait_for "the cluster" settled
  [ -e "$STATE/ready" ] || { tail "$STATE/log/node.log" >&2; exit 1; }
  echo "cluster is up; its registry is $REGISTRY"
}

down() {
  if running; then
    local pid; pid=$(cat "$STATE/pid")
    kill -KILL "$(node_pid)"
    wait_for "the cluster to stop" test ! -e "/proc/$pid/ns/net"
  fi
  [ -e "$STATE/pid" ] || return 0
  cgroups | xargs -I{} find {} -depth -type d -delete 2>/dev/null || true
  rm -rf "$STATE"
}

case ${1:-} in
  up | down | check | tools | node) "$1" ;;
  exec) shift; [ "$(id -u)" = 0 ] || check; pid=$(node_pid); exec nsenter -t "$pid" -n -m -p --wdns="$PWD" setpriv --pdeathsig TERM "$@" ;;
  *) echo "usage: $0 up | down | check | tools | exec CMD..." >&2; exit 2 ;;
esac
