#!/bin/sh
# Runs before a removal. It stops every sandbox while there is still a service to clean up and to restore the host.
set -e

case $1 in
remove | 0) ;; # as dpkg and rpm say it
*) exit 0 ;;
esac

live=/run/sbxd/sbxd.sock.d/sandboxes

if [ -n "$(ls $live 2>/dev/null)" ]; then
	echo "sbxd: stopping the sandboxes that are running" >&2
	sbxd ls >/dev/null || true # which starts the service
	[ ! -d /run/systemd/system ] || systemctl stop sbxd.slice || true
	for sandbox in "$live"/*; do # those that have no scope
		for procs in "/sys/fs/cgroup/sbxd-${sandbox##*/}/supervisor/cgroup.procs" "/sys/fs/cgroup/unified/sbxd-${sandbox##*/}/supervisor/cgroup.procs"; do
			[ ! -e "$procs" ] || while read -r pid; do kill -TERM "$pid" || true; done <"$procs"
		done
	done
	for _ in $(seq 60); do
		[ -n "$(ls $live)" ] || break
		sleep 1
	done
fi
[ ! -d /run/systemd/system ] || systemctl stop sbxd.socket sbxd.service sbxd.slice || true
