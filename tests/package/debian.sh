# shellcheck shell=bash
# Makes and boots a guest of Debian 12, where systemd is PID 1. The caller sets work and kernel.
# shellcheck disable=SC2154
readonly root=$work/debian

# make_root PACKAGES gives $root the kernel's modules and an empty /test. The packages are installed only the first time.
make_root() {
	local mirror
	if [[ ! -e $root.ready ]]; then
		rm -rf "$root"
		mkdir -p "$work"
		touch "$work/go.mod" # so that ./... does not lead into directories that only root can read
		# shellcheck disable=SC2016 # apt expands it
		mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' 'Origin: Debian' | sed -n 1p)
		echo "running debootstrap" >&2
		unshare --mount debootstrap --variant=minbase --include="systemd-sysv,dbus,kmod,iproute2,busybox,$1" bookworm "$root" "$mirror" >"$work/debootstrap.log"
		rm -f "$root"/var/cache/apt/archives/*.deb
		touch "$root.ready"
	fi
	rm -rf "$root/test" "$root/usr/lib/modules"
	mkdir "$root/test"
	cp -al "$kernel/lib/modules" "$root/usr/lib"
}

make_disk() {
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
}

# boot SCRIPT [KERNEL ARGUMENTS] runs /test/SCRIPT.sh in QEMU, with no network device.
boot() {
	local log=$work/$1.log
	# The kernel has NVMe built in, so it needs no initramfs. For why there is one CPU, see ../kernels/run.sh.
	timeout 30m qemu-system-x86_64 -accel tcg -cpu max -smp 1 -m 2048 -nic none -nographic -no-reboot \
		-drive "file=$work/disk,format=raw,if=none,id=disk,cache=unsafe" -device nvme,serial=1,drive=disk -kernel "$kernel"/boot/vmlinuz-* \
		-append "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 systemd.unit=test@$1.service systemd.show_status=0 ${*:2}" </dev/null |
		stdbuf -oL tr -d '\r' | tee "$log" | sed -un 's/.*\(== systemd\)/\1/; /^== systemd/,$p'
	if ! grep -qx 'all is well' "$log"; then
		echo "the test failed; see $log" >&2
		exit 1
	fi
}
