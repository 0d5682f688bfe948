#!/bin/bash
# Runs a control plane at 192.0.2.2 in the current directory, and makes api.ready. Its API server is started again whenever it ends.
set -euo pipefail

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=cluster -keyout tls.key -out tls.crt \
	-addext subjectAltName=IP:192.0.2.2,IP:10.96.0.1 2>/dev/null
openssl genrsa -out accounts.key 2048
echo made-up-token,admin,1,system:masters >tokens
cat >kubeconfig <<END
---
{apiVersion: v1, kind: Config, current-context: lab, contexts: [{name: lab, context: {cluster: lab, user: admin}}],
 clusters: [{name: lab, cluster: {server: "https://192.0.2.2:6443", certificate-authority: tls.crt}}], users: [{name: admin, user: {token: made-up-token}}]}
END
etcd --data-dir /var/lib/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
	--listen-peer-urls http://127.0.0.1:2380 &>etcd.log &
while sleep 0.1; do
	[[ ! -e api.off ]] || continue
	kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 192.0.2.2 --tls-cert-file tls.crt --tls-private-key-file tls.key \
		--token-auth-file tokens --authorization-mode RBAC --service-account-issuer lab --service-account-key-file accounts.key \
		--service-account-signing-key-file accounts.key --service-cluster-ip-range 10.96.0.0/24 --allow-privileged \
		--kubelet-preferred-address-types InternalIP &>>api.log &
	echo $! >api.pid
	wait $! || true
done &
until curl -sfo /dev/null --cacert tls.crt -H 'Authorization: Bearer made-up-token' https://192.0.2.2:6443/readyz; do sleep 0.2; done
declare -ra common=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0)
kube-scheduler "${common[@]}" &>scheduler.log &
kube-controller-manager "${common[@]}" --root-ca-file tls.crt --service-account-private-key-file accounts.key &>manager.log &
touch api.ready
wait
