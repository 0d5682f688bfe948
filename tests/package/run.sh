#!/bin/bash
# Boots Debian 12 with systemd and Docker in QEMU, with no network device, and runs guest.sh on the package.
# After a shutdown, it boots the same disk again for rebooted.sh.
# Usage: run.sh DEB WORKDIR KERNELDIR
set -euo pipefail

readonly deb=$1 work=$2 kernel=$3 here=${0%/*}
readonly root=$work/debian

if [[ ! -e $root.ready ]]; then
	rm -rf "$root"
	mkdir -p "$work"
	touch "$work/go.mod" # so that ./... does not lead into directories that only root can read
	# shellcheck disable=SC2016 # apt expands it
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' 'Origin: Debian' | sed -n 1p)
	echo "running debootstrap" >&2
	unshare --mount debootstrap --variant=minbase --include=systemd-sysv,dbus,kmod,iproute2,busybox,docker.io bookworm "$root" "$mirror" >"$work/debootstrap.log"
	rm -f "$root"/var/cache/apt/archives/*.deb
	touch "$root.ready"
fi

rm -rf "$root/test" "$root/usr/lib/modules"
mkdir "$root/test"
cp -al "$kernel/lib/modules" "$root/usr/lib"
cp "$deb" "$root/test/old.deb"
dpkg-deb -R "$deb" "$root/test/new"
sed -i 's/^Version: .*/&+upgrade/' "$root/test/new/DEBIAN/control"
dpkg-deb -Znone -b "$root/test/new" "$root/test/new.deb" >/dev/null
install "$here"/{lib,guest,rebooted}.sh "$root/test"
cat >"$root/etc/systemd/system/test@.service" <<-'UNIT'
	[Unit]
	Wants=network.target sockets.target
	After=sockets.target
	SuccessAction=poweroff
	FailureAction=poweroff-immediate
	[Service]
	Type=oneshot
	ExecStart=/test/%i.sh
	StandardOutput=tty
UNIT
rm -f "$work/disk"
mkfs.ext4 -q -d "$root" "$work/disk" 4G >/dev/null
trap 'rm -f "$work/disk"' EXIT

# boot SCRIPT [KERNEL ARGUMENTS]
boot() {
	local log=$work/$1.log
	# The kernel has NVMe built in, so it needs no initramfs. For why there is one CPU, see ../kernels/run.sh.
	timeout 30m qemu-system-x86_64 -accel tcg -cpu max -smp 1 -m 2048 -nic none -nographic -no-reboot \
		-drive "file=$work/disk,format=raw,if=none,id=disk,cache=unsafe" -device nvme,serial=1,drive=disk -kernel "$kernel"/boot/vmlinuz-* \
		-append "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 systemd.unit=test@$1.service systemd.show_status=0 ${*:2}" </dev/null |
		stdbuf -oL tr -d '\r' | tee "$log" | sed -un 's/.*\(== systemd\)/\1/; /^== systemd/,$p'
	if ! grep -qx 'all is well' "$log"; then
		echo "the package failed; see $log" >&2
		exit 1
	fi
}
boot guest
boot rebooted systemd.unified_cgroup_hierarchy=0
