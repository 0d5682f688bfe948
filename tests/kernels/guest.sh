#!/bin/busybox sh
# shellcheck shell=dash
# PID 1 of a guest with pure cgroup v2. Nothing loads modules by itself here, so each can be seen to be missed.
[ $$ = 1 ] || exit # anywhere else, it would change the machine

if [ ! -e /switched ]; then # pivot_root(2) does not work below the initramfs
	busybox mkdir /new
	busybox mount -t tmpfs -o mode=755 tmpfs /new
	busybox cp -a /bin /usr /modules /init /new
	busybox touch /new/switched
	exec busybox switch_root /new /init
fi

export PATH=/usr/bin
/usr/bin/busybox --install -s /usr/bin
mkdir -p /proc /sys /dev /tmp /etc /project
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ip link set lo up
echo "== Linux $(uname -r)"
failed=

load() {
	for module in "$@"; do
		while read -r file; do insmod "/modules/$file" 2>/dev/null; done <"/modules/$module"
	done
}

# expect STATUS TEXT ARGUMENT...
expect() {
	local want="$1" text="$2" output status
	shift 2
	output=$(sbxd run "$@" 2>&1)
	status=$?
	if [ "$status" = "$want" ] && echo "$output" | grep -q "$text"; then
		echo "ok    $(echo "$output" | head -n 1)"
	else
		echo "FAIL  sbxd run $*: wanted $want and '$text', got $status: $(echo "$output" | head -n 1)"
		failed=yes
	fi
}

# lacks MODULE: a run and the doctor both name it.
lacks() {
	expect 125 "lacks.*$1" true
	sbxd doctor | grep -q "^FAIL .*lacks.*$1" || { echo "FAIL  sbxd doctor does not name $1" && failed=yes; }
}

load overlay crc32c_generic
lacks nf_tables
load nf_tables
lacks veth
load veth
lacks nft_masq
load nft_ct nft_chain_nat nft_masq
lacks sch_ingress
load sch_ingress
lacks cls_bpf
load cls_bpf
until rmmod overlay 2>/dev/null; do sleep 1; done
lacks overlay
load overlay

expect 0 '^67108864 50000 100000 11$' --memory 64m --cpus 0.5 --pids 10 sh -c 'cd /sys/fs/cgroup; echo $(cat memory.max cpu.max pids.max)'
expect 0 '^directory$' stat -c %F /usr
expect 137 'memory' --memory 16m tail /dev/zero
sbxd doctor >/tmp/doctor || { cat /tmp/doctor && failed=yes; }
NO_COLOR=1 sbxd verify || failed=yes

[ -n "$failed" ] || echo 'all is well'
poweroff -f
