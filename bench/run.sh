#!/bin/bash
# Builds and runs the benchmark. Usage: run.sh [-groups allow,inject,...] [-rounds N] [-duration TIME] [-write=false]
set -euo pipefail
cd "$(dirname "$0")/.."
PATH+=:/usr/local/go/bin:/usr/sbin # sudo drops the one, and users lack the other
declare -a sudo=()
((EUID == 0)) || sudo=(sudo)

# A peer that cannot be had fails in its own rows, and the others are still measured.
if ! type podman runc iptables nft ip busybox &>/dev/null; then
	declare -ra apt=("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq)
	"${apt[@]}" update && "${apt[@]}" install --no-install-recommends podman runc containernetworking-plugins iptables nftables iproute2 busybox-static || true
fi
scripts/unpack.sh haproxy nginx libnginx-mod-stream squid-openssl || true
go build -o build/sbxd ./cmd/sbxd
go build -o build/bench/bench ./bench

exec "${sudo[@]}" env "GOROOT=$(go env GOROOT)" "GOCACHE=$(go env GOCACHE)" "GOMODCACHE=$(go env GOMODCACHE)" build/bench/bench "$@"
