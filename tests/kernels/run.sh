#!/bin/bash
# Boots Debian's kernels in QEMU, with no network device, and runs guest.sh in each.
# Usage: run.sh SBXD WORKDIR ARCH SERIES...
set -euo pipefail

readonly sbxd=$1 work=$2 arch=$3 here=${0%/*}
readonly -a modules=(overlay veth sch_ingress cls_bpf nf_tables nft_ct nft_chain_nat nft_masq crc32c_generic)
shift 3
case $arch in
amd64) readonly -a qemu=(qemu-system-x86_64 -cpu max -append 'console=ttyS0 quiet panic=-1') ;;
arm64) readonly -a qemu=(qemu-system-aarch64 -machine virt -cpu cortex-a72 -append 'console=ttyAMA0 quiet panic=-1') ;;
esac

# Writes an initramfs for the kernel in a directory. /modules/NAME lists the files that make up a module, in order.
initramfs() {
	local -r kernel=$1 root=$work/root
	local module file
	rm -rf "$root"
	mkdir -p "$root"/{usr/bin,modules}
	ln -s usr/bin "$root/bin"
	install "$("$here/unpack.sh" "$work" "$arch" busybox)/bin/busybox" "$sbxd" "$root/usr/bin"
	install "$here/guest.sh" "$root/init"
	for module in "${modules[@]}"; do
		modprobe -d "$kernel" -S "$(ls "$kernel/lib/modules")" --show-depends "$module" | awk '$1 == "insmod" { print $2 }' |
			while read -r file; do
				xz -dcf "$file" >"$root/modules/$(basename "$file" .xz)"
				basename "$file" .xz
			done >"$root/modules/$module"
	done
	(cd "$root" && find . | cpio --quiet -o -H newc) >"$work/initramfs"
}

for series in "$@"; do
	kernel=$("$here/unpack.sh" "$work" "$arch" "$series")
	initramfs "$kernel"
	# One CPU: with several, the emulator can run code that the kernel has just patched out, and the guest crashes.
	timeout 20m "${qemu[@]}" -accel tcg -smp 1 -m 2048 -nic none -nographic -no-reboot \
		-kernel "$kernel"/boot/vmlinuz-* -initrd "$work/initramfs" </dev/null |
		tr -d '\r' | tee "$work/$series.log" | sed -n 's/.*\(== Linux\)/\1/; /^== Linux/,$p'
	if ! grep -qx 'all is well' "$work/$series.log"; then
		echo "kernel $series failed; see $work/$series.log" >&2
		exit 1
	fi
done
