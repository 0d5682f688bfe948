#!/bin/bash
# Boots Debian 12 with systemd in QEMU, with no network device, and has guest.sh run the chart's DaemonSet there.
# Emulation is slow, so all that can be is prepared here.
# Usage: run.sh ARCHIVE REFERENCE PROGRAMS WORKDIR KERNELDIR
set -euo pipefail

readonly archive=$1 reference=$2 programs=$3 work=$4 kernel=$5 here=${0%/*}
# shellcheck source=tests/package/debian.sh
. "$here/../package/debian.sh"

# pod_image writes an image with the guest's curl and busybox. It is the pause image too.
pod_image() {
	local -r dir=$work/image
	local digest
	mkdir -p "$dir"
	chroot "$root" sh -c 'ldd /bin/curl /bin/busybox | grep -o "/[^ :]*" | sort -u | cut -c 2- | tar -ch --hard-dereference -T -' >"$dir/layer.tar"
	digest=$(sha256sum <"$dir/layer.tar")
	cat >"$dir/config.json" <<-END
		{"os": "linux", "architecture": "amd64", "config": {"Env": ["PATH=/bin"], "Cmd": ["busybox", "sleep", "1000000"]},
		 "rootfs": {"type": "layers", "diff_ids": ["sha256:${digest%% *}"]}}
	END
	echo '[{"Config": "config.json", "RepoTags": ["localhost/base:latest"], "Layers": ["layer.tar"]}]' >"$dir/manifest.json"
	tar -C "$dir" -c manifest.json config.json layer.tar
}

# certificate NAME SUBJECTS
certificate() {
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$1" -addext "subjectAltName=$2" \
		-keyout "$root/test/$1.key" -out "$root/test/$1.crt" 2>/dev/null
}

make_root runc,bpftool,curl,ca-certificates,jq,dnsmasq-base,nginx-light
install "$here"/{guest.sh,../package/lib.sh} "$programs"/bin/{containerd*,ctr,etcd,kube{let,ctl,-apiserver,-controller-manager}} "$root/test"
install -D -t "$root/opt/cni/bin" "$programs"/cni/*
cp "$archive" "$root/test/agent.tar"
pod_image >"$root/test/base.tar"
certificate cluster IP:10.96.0.1
certificate origin DNS:allowed.test,DNS:denied.test,DNS:api.test
openssl genrsa -out "$root/test/accounts.key" 2048
"$programs/bin/helm" template sbxd "$here/../../deploy/chart" --namespace kube-system --no-hooks \
	--set "image=$reference,secretNamespaces={default}" >"$root/test/chart.yaml"
make_disk
boot guest
