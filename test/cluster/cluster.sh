#!/usr/bin/env bash
# A real Kubernetes (etcd, API server, controller manager, scheduler, kubelet,
# kube-proxy, containerd, runc) and an OCI registry, with no Docker and no image pulled from outside.
# Everything runs in its own network and mount namespaces, with no route off the machine. Needs root.
#
#   cluster.sh up | down      start it, after installing what it needs; or remove it
#   cluster.sh add-node       add node-2, with its own kubelet, containerd and namespaces
#   cluster.sh remove-node    remove it again
#   cluster.sh cut | mend     drop all packets between the nodes, or stop doing so
#   cluster.sh exec CMD...    run CMD on the node, with KUBECONFIG set and bin/ on PATH
#   cluster.sh check          say what this machine lacks to run it
#   cluster.sh tools          only install Kubernetes and etcd, which needs micromamba and no root
#
# It installs no package and starts no service. Debian's packages that the machine lacks are unpacked below
# CLUSTER_TOOLS, and are seen only inside the cluster. KUBERNETES_VERSION chooses the release.
# Clusters with different CLUSTER_STATE folders run side by side.
set -euo pipefail

STATE=${CLUSTER_STATE:-/var/tmp/fnrunner-cluster}
TOOLS=${CLUSTER_TOOLS:-/var/tmp/fnrunner-tools${KUBERNETES_VERSION:+-$KUBERNETES_VERSION}}
UNPACKED=$TOOLS/debs
CGROUP=$(basename "$STATE")
SELF=$(realpath "$0")
NODE_IP=10.200.0.1
REGISTRY=$NODE_IP:5000
POD_CIDR=10.244.0.0/16
NODE2_IP=10.201.0.2
NODE2_GATEWAY=10.201.0.1
NODE2_POD_CIDR=10.245.0.0/16
CLUSTER_CIDR=10.244.0.0/15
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
    have_debs || have apt-get || lacks+=("apt, to download containerd, runc and a registry")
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

# apt only downloads here, so it removes nothing that conflicts, such as Docker's own containerd.
unpack_debs() {
  [ ! -e "$UNPACKED/ready" ] || return 0
  echo "unpacking what this machine lacks of ${DEBS[*]} into $UNPACKED" >&2
  rm -rf "$UNPACKED"
  mkdir -p "$UNPACKED"/{apt/lists/partial,apt/archives/partial,usr/{bin,sbin,lib}}
  ln -s usr/{bin,sbin,lib} "$UNPACKED"
  local apt=(apt-get -qq -o "Dir::State::lists=$UNPACKED/apt/lists" -o "Dir::Cache=$UNPACKED/apt"
    -o "Dir::Cache::archives=$UNPACKED/apt/archives" -o Debug::NoLocking=true -o APT::Sandbox::User=root)
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-upgrade --no-install-recommends -y "${DEBS[@]}" >/dev/null
  for deb in "$UNPACKED"/apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$UNPACKED"
  done
  for name in "$UNPACKED"/usr/sbin/ip*tables-nft*; do # the package's script would link these
    [ ! -L "$name" ] || ln -s "$(basename "$name")" "${name/tables-nft/tables}"
  done
  rm -r "$UNPACKED/apt"
  touch "$UNPACKED/ready"
}

# Lays the unpacked packages over the machine's, in this mount namespace only.
mount_debs() {
  for dir in /usr/{bin,sbin,lib}; do
    [ -z "$(ls -A "$UNPACKED$dir")" ] || mount -t overlay overlay -o "lowerdir=$UNPACKED$dir:$dir" "$dir"
  done
}

tools() {
  if ! have_kubernetes; then
    echo "installing Kubernetes into $TOOLS" >&2
    micromamba create -y -q -p "$TOOLS" -c conda-forge kubernetes-{server,client}="${KUBERNETES_VERSION:-1.34.3}" etcd
  fi
}

wait_for() {
  local what=$1; shift
  for _ in $(seq 450); do "$@" >/dev/null 2>&1 && return; sleep 0.2; done
  echo "timed out waiting for $what; logs are in $STATE/log" >&2
  return 1
}

start() { local name=$1; shift; "$@" >"log/$name.log" 2>&1 & echo $! >"$name.pid"; }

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
  mkdir -p "hosts/$REGISTRY"
  printf 'server = "http://%s"\n[host."http://%s"]\n' "$REGISTRY" "$REGISTRY" >"hosts/$REGISTRY/hosts.toml"
}

# Writes a node's files into the current directory. The arguments are its pods' CIDR and its cgroup.
write_node_config() {
  mkdir -p cni
  cat >cni/10-pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
 "hairpinMode": true, "ipam": {"type": "host-local", "dataDir": "$PWD/ipam", "subnet": "$1",
 "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
  # restrict_oom_score_adj and KubeletInUserNamespace let the node run without CAP_SYS_RESOURCE.
  cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$REGISTRY/pause:1"
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = { bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni" }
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
cgroupRoot: /$2
enforceNodeAllocatable: []
failSwapOn: false
resolvConf: ""
clusterDomain: cluster.local
clusterDNS: [$NODE_IP]
podLogsDir: $PWD/log/pods
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
imageGCHighThresholdPercent: 100
registryPullQPS: 0
END
}

# Busybox serves as the sandbox image, and as Docker Hub's busybox, which a pod needs where there is no webhook.
import_pause_image() {
  mkdir -p pause/root/bin
  cp /bin/busybox pause/root/bin/
  tar -C pause/root -cf pause/layer.tar .
  printf '{"architecture":"%s","os":"linux","config":{"Entrypoint":["/bin/busybox","sleep","2147483647"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$(sha256sum pause/layer.tar | cut -d' ' -f1)" >pause/config.json
  printf '[{"Config":"config.json","RepoTags":["%s/pause:1","docker.io/library/busybox:1.37"],"Layers":["layer.tar"]}]' "$REGISTRY" >pause/manifest.json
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

# On cgroup v2 the kubelet needs these in its cgroup. systemd enables some of them only on demand, and hugetlb never.
enable_controllers() {
  local root=/sys/fs/cgroup controller
  [ -e $root/cgroup.controllers ] || return 0
  for controller in cpu cpuset memory hugetlb pids; do
    grep -qw $controller $root/cgroup.controllers || continue
    echo +$controller >$root/cgroup.subtree_control
    echo +$controller >"$root/$1/cgroup.subtree_control"
  done
}

prepare_node() {
  mount --make-rshared /
  for d in /run /var/lib/{kubelet,cni} /var/log/containers; do mkdir -p "$d"; mount -t tmpfs tmpfs "$d"; done
  cgroups "$1" | xargs mkdir -p
  enable_controllers "$1"
  ip link set lo up
  sysctl -qw net.ipv4.ip_forward=1
}

start_kubelet() {
  start kubelet kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --root-dir "$PWD/kubelet" \
    --cert-dir "$PWD/kubelet-pki" --node-ip "$2" --hostname-override "$1"
  start proxy kube-proxy --kubeconfig "$KUBECONFIG" --hostname-override "$1" --cluster-cidr $CLUSTER_CIDR \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
}

# Runs as PID 1 of namespaces inside the first node's, and so ends with it.
second_node() {
  cd "$STATE/node-2"
  prepare_node "$CGROUP-2"
  wait_for "the link" ip addr add $NODE2_IP/24 dev uplink
  ip link set uplink up
  ip route add default via $NODE2_GATEWAY
  write_node_config $NODE2_POD_CIDR "$CGROUP-2"
  start containerd containerd --config containerd.toml
  wait_for containerd ctr version
  import_pause_image >/dev/null
  start_kubelet node-2 $NODE2_IP
  wait
}

add_node() {
  [ ! -e "$STATE/node-2" ] || { echo "node-2 is there already" >&2; return 1; }
  mkdir -p "$STATE/node-2/log"
  setsid unshare --net --mount --pid --fork --kill-child --mount-proc "$SELF" second_node </dev/null >"$STATE/node-2/log/node.log" 2>&1 &
  echo $! >"$STATE/node-2/pid"
  wait_for "node-2's namespaces" pgrep -P $!
  ip link add node2 type veth peer name uplink netns $!
  ip addr add $NODE2_GATEWAY/24 dev node2
  ip link set node2 up
  ip route add $NODE2_POD_CIDR via $NODE2_IP
  wait_for node-2 kubectl wait --for condition=Ready node/node-2 --timeout 0
}

remove_node() {
  [ -e "$STATE/node-2" ] || return 0
  mend
  kubectl delete node node-2 --ignore-not-found
  kubectl get pods -A --field-selector spec.nodeName=node-2 -o json | kubectl delete --force --ignore-not-found -f - 2>/dev/null || true
  local pid; pid=$(cat "$STATE/node-2/pid")
  pkill -KILL -P "$pid" || true
  wait_for "node-2 to stop" test ! -e "/proc/$pid/ns/net"
  ip link delete node2 2>/dev/null || true
  remove_cgroups "$CGROUP-2"
  rm -rf "$STATE/node-2"
}

in_second_node() { nsenter -t "$(cat "$STATE/node-2/pid")" -n "$@"; }

# Neither side gets a reset, as when a node loses its power.
cut_off() {
  in_second_node iptables -t raw -A PREROUTING -i uplink -j DROP
  iptables -t raw -A PREROUTING -i node2 -j DROP
}

mend() {
  while in_second_node iptables -t raw -D PREROUTING -i uplink -j DROP 2>/dev/null; do :; done
  while iptables -t raw -D PREROUTING -i node2 -j DROP 2>/dev/null; do :; done
}

# Runs as PID 1 of the node's namespaces, so ending it ends every process and mount of the cluster.
node() {
  cd "$STATE"
  have_debs || mount_debs
  local resolver; resolver=$(readlink -m /etc/resolv.conf)
  prepare_node "$CGROUP"
  # With systemd-resolved it is a link into /run, which is now empty.
  [[ $resolver != /run/* ]] || install -D /dev/null "$resolver"
  echo "nameserver $NODE_IP" >resolv.conf
  mount --bind resolv.conf /etc/resolv.conf
  ip link add node0 type veth peer name dead-end
  ip addr add $NODE_IP/24 dev node0
  ip link set node0 up
  ip link set dead-end up
  ip route add $SERVICE_CIDR dev node0
  write_config >/dev/null
  write_node_config $POD_CIDR "$CGROUP"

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
  start_kubelet node $NODE_IP
  start dns serve_dns
  wait_for "the node" kubectl wait --for condition=Ready node/node --timeout 0
  wait_for "the default service account" kubectl get serviceaccount default
  readlink /proc/self/ns/net >netns
  touch ready
  wait
}

# A kubelet removes the pod cgroups that it does not know, so each cluster has a cgroup tree of its own.
cgroups() { findmnt -lnt cgroup,cgroup2 -o TARGET | sed "s|$|/$1|"; }
remove_cgroups() { cgroups "$1" | xargs -I{} find {} -depth -type d -delete 2>/dev/null || true; }
# After a reboot the pid file names some other process, so its command line is checked too.
running() { [ -e "$STATE/pid" ] && grep -qas kill-child "/proc/$(cat "$STATE/pid")/cmdline"; }
child_of() { { grep -lsx "PPid:.$1" /proc/[0-9]*/status || true; } | cut -d/ -f3 | grep .; }
node_pid() { { running && child_of "$(cat "$STATE/pid")"; } || { echo "no cluster is running; start it with: $0 up" >&2; return 1; }; }
settled() { [ -e "$STATE/ready" ] || ! kill -0 $!; }

up() {
  if [ -e "$STATE/ready" ] && node_pid >/dev/null 2>&1; then
    echo "cluster is already up; its registry is $REGISTRY"
    return
  fi
  check
  tools
  have_debs || unpack_debs
  down
  mkdir -p "$STATE/log"
  setsid unshare --net --mount --pid --fork --kill-child --mount-proc "$SELF" node \
    </dev/null >"$STATE/log/node.log" 2>&1 &
  echo $! >"$STATE/pid"
  until settled; do sleep 0.2; done # each of its steps has a limit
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
  remove_cgroups "$CGROUP"
  remove_cgroups "$CGROUP-2"
  rm -rf "$STATE"
}

case ${1:-} in
  up | down | check | tools | node | second_node) "$1" ;;
  add-node | remove-node | cut | mend) # these run on the first node
    [ "$(readlink /proc/self/ns/net)" = "$(cat "$STATE/netns" 2>/dev/null)" ] || exec "$SELF" exec "$SELF" "$1"
    case $1 in add-node) add_node ;; remove-node) remove_node ;; cut) cut_off ;; mend) mend ;; esac ;;
  exec) shift; [ "$(id -u)" = 0 ] || check; pid=$(node_pid); exec nsenter -t "$pid" -n -m -p --wdns="$PWD" setpriv --pdeathsig TERM "$@" ;;
  *) echo "usage: $0 up | down | add-node | remove-node | cut | mend | check | tools | exec CMD..." >&2; exit 2 ;;
esac
