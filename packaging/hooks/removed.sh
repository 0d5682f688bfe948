#!/bin/sh
# Runs after a removal. Only dpkg's purge takes the users' data with it.
set -e

if [ "$1" = purge ]; then
	umount /run/sbxd/sbxd.sock.d/bpf 2>/dev/null || true # left if the service was killed
	rm -rf --one-file-system /run/sbxd
	rm -rf --one-file-system /var/lib/sbxd || mountpoint -q /var/lib/sbxd # a mount point stays, empty
fi
[ ! -d /run/systemd/system ] || systemctl daemon-reload || true
