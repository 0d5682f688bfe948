#!/bin/bash
# Runs in a guest where systemd is PID 1. It makes a cluster of one node, with the usual paths and cgroups, and installs the chart.
# shellcheck source=tests/package/lib.sh
. /test/lib.sh || exit # it exists only in the guest
trap '[[ $? == 0 ]] || { echo "FAIL: $BASH_COMMAND"; explain; }' EXIT
export PATH=/test:$PATH KUBECONFIG=/test/kubeconfig HOME=/root
cd /test

readonly system=/api/v1/namespaces/kube-system network=/etc/cni/net.d/lab.conflist

explain() {
	set +e
	tail -n 15 /var/log/{containerd,kubelet}.log /var/log/pods/*/*/*.log /run/sbxd-kube/*.d/log
	api /api/v1/events | jq -r '.items[] | .involvedObject.name + ": " + .message'
}
step() { echo "== $1 (at $SECONDS s)"; }
# patiently COMMAND... is for what takes minutes under emulation, and leaves the CPU to that.
patiently() {
	local -r deadline=$((SECONDS + 400))
	until "$@" &>/dev/null; do
		((SECONDS < deadline)) || { echo "gave up on: $*" && return 1; }
		sleep 5
	done
}
# start NAME COMMAND... runs a service.
start() { systemd-run -q --unit "test-$1" --same-dir -E PATH -E GOGC=400 -p "StandardOutput=append:/var/log/$1.log" "${@:2}"; }
# api PATH [CURL'S ARGUMENTS]
api() { curl -sS --fail-with-body -m 60 --cacert cluster.crt -H 'Authorization: Bearer made-up-token' "https://10.96.0.1$1" "${@:2}"; }
# create PATH sends its input.
create() { api "$1" -H 'Content-Type: application/yaml' --data-binary @- >/tmp/answer || { cat /tmp/answer && false; }; }
is_ready() { api "$1" | jq -e '.status.conditions[] | select(.type == "Ready").status == "True"'; }

new_agent() { api $system/pods | jq -er '.items[] | select(.spec.nodeName == null).metadata.name'; }
# await_agent does the scheduler's work for the DaemonSet's new pod, and sets agent.
await_agent() {
	patiently new_agent
	agent=$(new_agent)
	create "$system/pods/$agent/binding" <<<"{apiVersion: v1, kind: Binding, metadata: {name: $agent}, target: {name: node}}"
	patiently is_ready "$system/pods/$agent"
}
# has_logged PATTERN reads the agent's output.
has_logged() { api "$system/pods/$agent/log" | grep -E "$1" >/dev/null; }
in_pod() { runc --root /run/containerd/runc/k8s.io exec "$container" "$@"; }
fetch() { in_pod curl -sS -m 60 "https://$1"; }
guard() { cat /sys/fs/cgroup/sbxd.slice/sbxd-*.scope/supervisor/cgroup.procs; }

declare agent container before
step "$(systemctl --version | sed -n 1p), Linux $(uname -r)"
hostname node
echo 127.0.0.1 localhost >/etc/hosts
connect_to_internet
ip -n internet route add 10.244.0.0/24 via 203.0.113.2
ip addr add 10.96.0.1/32 dev lo # in place of kube-proxy
echo 1 >/proc/sys/net/ipv4/ip_forward
cp origin.crt /etc/ssl/certs/ca-certificates.crt
cat >nginx.conf <<'END'
events {}
http {
	log_format keys '$host$uri $http_authorization';
	access_log /test/requests keys;
	server {
		listen 443 ssl;
		ssl_certificate origin.crt;
		ssl_certificate_key origin.key;
		return 200 'hello from $host';
	}
}
END
ip netns exec internet nginx -c /test/nginx.conf
ip netns exec internet dnsmasq --no-resolv --local=/#/ --host-record=allowed.test,denied.test,api.test,203.0.113.10 --log-queries --log-facility=/test/queries

step "a cluster starts"
mkdir -p /etc/cni/net.d
cat >network.conflist <<'END'
{
  "cniVersion": "1.0.0",
  "name": "lab",
  "plugins": [
    {"type": "bridge", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}
  ]
}
END
cp network.conflist $network
cat >containerd.toml <<'END'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/base:latest"
disable_apparmor = true
cni = { bin_dir = "/opt/cni/bin" } # which is the default, except in Debian's build
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
[plugins."io.containerd.nri.v1.nri"]
disable = false
plugin_registration_timeout = "60s"
plugin_request_timeout = "60s"
END
cat >kubelet.yaml <<'END'
---
{kind: KubeletConfiguration, apiVersion: kubelet.config.k8s.io/v1beta1, cgroupDriver: systemd,
 clusterDNS: [203.0.113.10], clusterDomain: cluster.local, resolvConf: "", tlsCertFile: cluster.crt, tlsPrivateKeyFile: cluster.key,
 authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}, authorization: {mode: AlwaysAllow}, makeIPTablesUtilChains: false}
END
cat >kubeconfig <<'END'
---
{apiVersion: v1, kind: Config, current-context: lab, contexts: [{name: lab, context: {cluster: lab, user: admin, namespace: kube-system}}],
 clusters: [{name: lab, cluster: {server: "https://10.96.0.1", certificate-authority: cluster.crt}}], users: [{name: admin, user: {token: made-up-token}}]}
END
echo made-up-token,admin,1,system:masters >tokens
start containerd containerd -c containerd.toml
start etcd etcd --data-dir /var/lib/etcd --unsafe-no-fsync
patiently test -S /run/containerd/containerd.sock
ctr -n k8s.io images import agent.tar >/dev/null
ctr -n k8s.io images import base.tar >/dev/null
# It ends if one of its first steps takes too long.
start api -p Restart=always kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 203.0.113.2 --secure-port 443 \
	--tls-cert-file cluster.crt --tls-private-key-file cluster.key --token-auth-file tokens --authorization-mode RBAC \
	--service-account-issuer lab --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
	--service-cluster-ip-range 10.96.0.0/24 --allow-privileged --kubelet-preferred-address-types InternalIP --enable-priority-and-fairness=false
patiently api /readyz

step "the chart is installed"
kubectl create --validate=false -f chart.yaml >/dev/null
start manager kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 --root-ca-file cluster.crt \
	--controllers daemonset,serviceaccount,root-ca-cert-publisher
start kubelet kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip 203.0.113.2

step "the DaemonSet's pod becomes ready"
await_agent
grep -q sbxd-kube /etc/cni/net.d/*

step "a labelled pod starts"
create /api/v1/namespaces/default/secrets <<<'{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {key: made-up-key}}'
create /apis/sbxd.internal/v1/namespaces/default/egresspolicies <<'END'
apiVersion: sbxd.internal/v1
kind: EgressPolicy
metadata: {name: work}
spec:
  allow: [allowed.test]
  credentials: {api: {env: [TOKEN], inject: [{"on": api.test, header: Authorization, value: "Bearer {secret}"}]}}
  secrets: [{name: api, secretKeyRef: {name: keys, key: key}}]
END
create /api/v1/namespaces/default/pods <<'END'
apiVersion: v1
kind: Pod
metadata: {name: worker, labels: {sbxd.internal/policy: work}}
spec:
  nodeName: node
  containers: [{name: main, image: localhost/base, imagePullPolicy: Never, securityContext: {capabilities: {drop: [ALL]}}}]
END
patiently is_ready /api/v1/namespaces/default/pods/worker
container=$(api /api/v1/namespaces/default/pods/worker | jq -r '.status.containerStatuses[0].containerID | ltrimstr("containerd://")')
has connect bpftool cgroup show /sys/fs/cgroup/kubepods.slice/*/kubepods-besteffort-pod*.slice # the hooks are on the pod's own cgroup

step "it reaches only what is allowed, with a key that it does not hold"
same 'hello from allowed.test' "$(fetch allowed.test/)"
has 'no rule' fetch denied.test/
has '^TOKEN=sbxdplaceholder' in_pod busybox env
[[ $(in_pod busybox env) != *made-up-key* ]]
same 'hello from api.test' "$(fetch api.test/first)"
same $'allowed.test/ -\napi.test/first Bearer made-up-key' "$(<requests)"
[[ $(<queries) == *allowed.test* && $(<queries) != *denied.test* ]]
patiently has_logged '"namespace":"default","pod":"worker",.*"container":"main",.*"verdict":"deny","name":"denied.test"'

step "its guard has a scope, and outlives the agent's pod"
before=$(guard)
[[ $before ]]
api "$system/pods/$agent" -X DELETE >/dev/null
await_agent
same "$before" "$(guard)"
same 'hello from api.test' "$(fetch api.test/second)"
has 'no rule' fetch denied.test/
same 'api.test/second Bearer made-up-key' "$(tail -n +3 requests)"
patiently has_logged '"pod":"worker",.*"container":"main",.*/second'

step "an uninstall restores the node"
api $system/configmaps/sbxd -X PATCH -H 'Content-Type: application/merge-patch+json' -d '{"data": {"uninstall": "true"}}' >/dev/null
patiently test ! -e /run/sbxd-kube
cat /etc/cni/net.d/* | cmp network.conflist
same '' "$(find /opt/cni/bin /sys/fs/cgroup /sys/fs/bpf -name 'sbxd*' ! -name sbxd.slice)"
step "done"
echo 'all is well'
poweroff -ff # in place of a shutdown, which would wait for the pods
