#!/bin/bash
# Installs the Debian packages that a make target needs and that are missing. Elsewhere, it names them.
# Usage: deps.sh test|network|kits|containers|kernels|qemu-ARCH|guest|packages|cross-ARCH|generate
set -euo pipefail

# Each is PACKAGE:FILE. Clients must be under /usr, because a sandbox sees no home directory.
declare -rA needs=(
	[test]='git:/usr/bin/git git-lfs:/usr/bin/git-lfs curl:/usr/bin/curl wget:/usr/bin/wget python3:/usr/bin/python3
		python3-requests:/usr/lib/python3/dist-packages/requests nodejs:/usr/bin/node npm:/usr/bin/npm
		default-jdk-headless:/usr/bin/javac gh:/usr/bin/gh chromium:/usr/bin/chromium bind9-dnsutils:/usr/bin/dig
		openssh-client:/usr/bin/ssh openssh-server:/usr/sbin/sshd musl-tools:/usr/bin/musl-gcc busybox-static:/bin/busybox
		buildah:/usr/bin/buildah runc:/usr/sbin/runc bpftool:/usr/sbin/bpftool tmux:/usr/bin/tmux
		vim:/usr/bin/vim bubblewrap:/usr/bin/bwrap ncurses-bin:/usr/bin/tic
		iptables:/usr/sbin/iptables-legacy procps:/sbin/sysctl e2fsprogs:/sbin/mkfs.ext4
		nftables:/usr/sbin/nft iproute2:/bin/ip ca-certificates:/etc/ssl/certs/ca-certificates.crt'
	[network]='awscli:/usr/bin/aws'
	[kits]='python3-pip:/usr/bin/pip3 python3-venv:/usr/share/doc/python3-venv cargo:/usr/bin/cargo maven:/usr/bin/mvn
		libnss3-tools:/usr/bin/certutil'
	[containers]='podman:/usr/bin/podman containernetworking-plugins:/usr/lib/cni/bridge slirp4netns:/usr/bin/slirp4netns
		uidmap:/usr/bin/newuidmap'
	[kernels]='cpio:/bin/cpio kmod:/sbin/depmod xz-utils:/usr/bin/xz'
	[qemu-amd64]='qemu-system-x86:/usr/bin/qemu-system-x86_64'
	[qemu-arm64]='qemu-system-arm:/usr/bin/qemu-system-aarch64'
	[guest]='qemu-system-x86:/usr/bin/qemu-system-x86_64 debootstrap:/usr/sbin/debootstrap e2fsprogs:/sbin/mkfs.ext4'
	[packages]='rpm:/usr/bin/rpm'
	[cross-arm64]='gcc-aarch64-linux-gnu:/usr/bin/aarch64-linux-gnu-gcc libc6-dev-arm64-cross:/usr/aarch64-linux-gnu/lib/libc.a'
	[cross-amd64]='gcc-x86-64-linux-gnu:/usr/bin/x86_64-linux-gnu-gcc libc6-dev-amd64-cross:/usr/x86_64-linux-gnu/lib/libc.a'
	[generate]='clang-16:/usr/bin/clang-16 llvm-16:/usr/bin/llvm-strip-16 libbpf-dev:/usr/include/bpf/bpf_helpers.h'
)

declare -a missing=()
for need in ${needs[$1]}; do
	file=${need#*:}
	[[ -e $file || -e /usr/local/bin/${file##*/} ]] || missing+=("${need%%:*}")
done
((${#missing[@]})) || exit 0

if ! command -v apt-get >/dev/null; then
	echo "install your distribution's equivalents of these Debian packages: ${missing[*]}" >&2
	exit 1
fi
declare -a as_root=(env DEBIAN_FRONTEND=noninteractive)
((EUID == 0)) || as_root=(sudo "${as_root[@]}")
echo "installing ${missing[*]}" >&2
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
