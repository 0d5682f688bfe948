#!/bin/bash
# Runs at the guest's second boot, which has hybrid cgroups, and looks at what the shutdown after guest.sh left.
# shellcheck source=tests/package/lib.sh
. /test/lib.sh || exit # it exists only in the guest

echo "== systemd has booted again"
connect_to_internet
mount -o loop /state.img /var/lib/sbxd
cd /srv/project

echo "== the sandboxes were stopped before the service, the network and their filesystem"
declare stops unit
stops=$(journalctl -b -1 -o cat --output-fields=UNIT JOB_TYPE=stop)
same 3 "$(grep '^sbxd-.*scope$' <<<"$stops" | tail -n 5 | sort -u | wc -l)" # two lines for each, but one if it ends by itself
for unit in sbxd.service network.target local-fs.target var-lib-sbxd.mount; do
	same "$unit" "$(tac <<<"$stops" | grep -E "^(sbxd-.*scope|$unit)$" | sed -n 1p)"
done
same '' "$(journalctl -b -1 -o cat | grep -E 'sbxd.*(timed out|Failed)|Failed.*sbxd')"

echo "== their work is kept"
for name in detached terminated killed; do
	stopped_in_order $name
done
same '' "$(ls)"
as member sbxd start killed sleep 1000 >/dev/null
same 'work farewell' "$(as member sbxd exec killed cat result signalled | xargs)"
as member sbxd apply detached >/dev/null
same 'work farewell' "$(cat result signalled | xargs)"
rm result signalled

echo "== a scope with hybrid cgroups"
start_stubborn hybrid --memory 64m --pids 50 --allow 203.0.113.10:8080
systemctl daemon-reload
systemctl restart sbxd
[[ -d /sys/fs/cgroup/unified/sbxd.slice/$(scope_of hybrid)/workload ]]
same '67108864 51' "$(as member sbxd exec hybrid cat /sys/fs/cgroup/{memory/memory.limit_in_bytes,pids/pids.max} | xargs)"
same hello "$(as member sbxd exec hybrid busybox wget -qO- http://203.0.113.10:8080/)"
systemctl stop sbxd.slice
stopped_in_order hybrid
eventually nothing_runs
echo 'all is well'
