#!/bin/bash
# Runs a cluster of one node, as the root of a user namespace, in the current directory. That has bin, cni and images.
set -euo pipefail

# kubelet writes these.
if [[ $(awk '{ print $2; exit }' /proc/self/uid_map) == 0 || -w /proc/sys/vm/overcommit_memory || -w /proc/sys/kernel/panic ]]; then
	echo "this could change the machine's settings" >&2
	exit 1
fi
declare dir
for dir in /run /var/lib /var/log /usr/libexec; do mount -t tmpfs -o mode=755 tmpfs $dir; done
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --make-rshared /
hostname node
until ip link set uplink up 2>/dev/null; do sleep 0.05; done
ip link set lo up
ip address add 192.0.2.2/24 dev uplink
ip address add 2001:db8:ffff::2/64 dev uplink nodad
ip route add default via 192.0.2.1
ip route add default via 2001:db8:ffff::1
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
echo 1 >/proc/sys/net/ipv4/ip_forward

export PATH=$PWD/bin:$PATH HOME=$PWD
mkdir net.d
cp network.conflist net.d
cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
grpc.address = "$PWD/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = { bin_dir = "$PWD/cni", conf_dir = "$PWD/net.d" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { BinaryName = "$PWD/runc-without-limits", NoNewKeyring = true } # an ordinary user has few keyrings
[plugins."io.containerd.nri.v1.nri"]
disable = false
socket_path = "$PWD/nri.sock"
END
containerd -c containerd.toml &>containerd.log &
./control-plane.sh &

until [[ -S containerd.sock ]]; do sleep 0.1; done
declare image
for image in images/*; do ctr -a "$PWD/containerd.sock" -n k8s.io images import "$image" >/dev/null; done
cat >kubelet.yaml <<END
---
{kind: KubeletConfiguration, apiVersion: kubelet.config.k8s.io/v1beta1, containerRuntimeEndpoint: "unix://$PWD/containerd.sock",
 cgroupDriver: cgroupfs, failSwapOn: false, clusterDNS: [10.96.0.10], clusterDomain: cluster.local, resolvConf: "",
 authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}, authorization: {mode: AlwaysAllow},
 makeIPTablesUtilChains: false, evictionHard: {nodefs.available: 0%}, imageGCHighThresholdPercent: 100, tlsCertFile: tls.crt, tlsPrivateKeyFile: tls.key,
 featureGates: {KubeletInUserNamespace: true}, cgroupsPerQOS: false, enforceNodeAllocatable: [], localStorageCapacityIsolation: false}
END
until [[ -e api.ready ]]; do sleep 0.1; done
kube-proxy --kubeconfig kubeconfig --proxy-mode nftables --conntrack-max-per-core 0 \
	--conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 &>proxy.log &
kubelet --config kubelet.yaml --kubeconfig kubeconfig --root-dir "$PWD/kubelet" --node-ip 192.0.2.2 &>kubelet.log
