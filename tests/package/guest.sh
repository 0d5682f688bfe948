#!/bin/bash
# Runs in a guest where systemd is PID 1, and uses the package as an administrator and a user would.
# shellcheck disable=SC2016 # expanded in the sandbox
set -euo pipefail
trap '[[ $? == 0 ]] || { echo "FAIL: $BASH_COMMAND"; cat /tmp/box.err; journalctl --no-pager -n 30 -u sbxd; }' EXIT
export NO_COLOR=1 SYSTEMD_COLORS=0 SYSTEMD_PAGER=

as() { setpriv --reuid "$1" --regid "$1" --init-groups --reset-env "${@:2}"; }
eventually() {
	for _ in $(seq 120); do
		if "$@"; then return; fi
		sleep 1
	done
	return 1
}
# inside LINE ANSWER has the running sandbox's shell run a line.
inside() {
	local answer
	echo "$1" >&3
	read -r -t 120 answer <&4
	[[ $answer == "$2" ]] || { echo "wanted '$2', got '$answer'" && false; }
}
still_works() {
	inside 'echo $kept $(cd /sys/fs/cgroup; cat memory.max cpu.max pids.max)' 'state 67108864 50000 100000 51'
	inside 'busybox wget -qO- http://203.0.113.10:8080/' hello
}
service_pid() { systemctl show --value -p MainPID sbxd; }

echo "== $(systemctl --version | sed -n 1p), Linux $(uname -r)"
ip netns add internet
ip link add uplink type veth peer uplink netns internet
ip addr add 203.0.113.2/24 dev uplink
ip link set uplink up
ip route add default via 203.0.113.10
ip -n internet addr add 203.0.113.10/24 dev uplink
ip -n internet link set uplink up
echo 'nameserver 127.0.0.1' >/etc/resolv.conf
echo hello >/test/index.html
ip netns exec internet busybox httpd -p 8080 -h /test

echo "== install"
dpkg -i /test/old.deb >/dev/null
useradd -m -G sbxd member
useradd -m outsider
install -d -o member -g member /srv/project
cd /srv/project
[[ $(stat -c '%a %U %G' /run/sbxd/sbxd.sock) == '660 root sbxd' ]]
[[ $(as outsider sbxd run true 2>&1) == *group* ]]
[[ $(as outsider sbxd doctor) == *'usermod -aG sbxd'* ]]
as member sbxd doctor >/dev/null

echo "== a member of the group runs a sandbox with limits"
mkfifo /tmp/box.in /tmp/box.out
as member sbxd run --name box --memory 64m --cpus 0.5 --pids 50 --allow 203.0.113.10:8080 --audit audit.jsonl sh </tmp/box.in >/tmp/box.out 2>/tmp/box.err &
client=$!
exec 3>/tmp/box.in 4</tmp/box.out
inside 'kept=state; echo work >result; id -un' member
still_works

echo "== Docker starts after it"
systemctl start docker
iptables -S FORWARD | grep -x -- '-P FORWARD DROP' >/dev/null
eventually iptables -C DOCKER-USER -o sbxd+ -m comment --comment sbxd -j ACCEPT 2>/dev/null
still_works

echo "== restart"
before=$(service_pid)
systemctl restart sbxd
[[ $(service_pid) != "$before" ]]
still_works

echo "== upgrade"
before=$(service_pid)
echo '{"deny": ["paste.example.com"]}' >/etc/sbxd/config.json
dpkg -i /test/new.deb >/dev/null
[[ $(service_pid) != "$before" ]]
grep -q paste /etc/sbxd/config.json
still_works
as member sbxd deny box 203.0.113.10:8080
inside 'busybox wget -qO- http://203.0.113.10:8080/ || echo refused' refused
echo 'exit 0' >&3
wait $client
grep -q '^+work' sandbox-diff-box-*.patch
[[ $(grep '"kind":"connect","verdict":"allow"' audit.jsonl | tail -n 1) == *'"lane":"kernel"'* ]]

echo "== verify"
sbxd verify | grep -E 'FAIL|passed, '

echo "== purge, with a sandbox running"
as member sbxd run -d --workspace none sleep 1000 >/dev/null
dpkg --purge sbxd >/dev/null
left=$(ls -d /usr/bin/sbxd /etc/sbxd /run/sbxd /var/lib/sbxd /sys/fs/cgroup/sbxd-* /sys/class/net/sbxd* 2>/dev/null || true)
left+=$({ iptables-save && cat /proc/mounts /proc/[0-9]*/comm && systemctl list-units --state=active; } 2>/dev/null | grep sbxd || true)
[[ -z $left ]] || { echo "left: $left" && false; }
[[ $(</proc/sys/net/ipv4/ip_forward) == 1 ]] # Docker's
echo 'all is well'
