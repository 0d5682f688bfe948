#!/bin/bash
# Runs in a guest where systemd is PID 1, and uses the package as an administrator and a user would.
# It ends with sandboxes running, for the shutdown that rebooted.sh examines.
# shellcheck disable=SC2016 # expanded in the sandbox
# shellcheck source=tests/package/lib.sh
. /test/lib.sh || exit # it exists only in the guest

# inside LINE ANSWER has the running sandbox's shell run a line.
inside() {
	local answer
	echo "$1" >&3
	read -r -t 120 answer <&4
	same "$2" "$answer"
}
still_works() {
	inside 'echo $kept $(cd /sys/fs/cgroup; cat memory.max cpu.max pids.max)' 'state 67108864 50000 100000 51'
	inside 'busybox wget -qO- http://203.0.113.10:8080/' hello
}
service_pid() { systemctl show --value -p MainPID sbxd; }

echo "== $(systemctl --version | sed -n 1p), Linux $(uname -r)"
connect_to_internet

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

echo "== it is in a scope, which outlasts a reload, a stray signal and a kill for want of memory"
scope=$(scope_of box)
same "/sbxd.slice/$scope" "$(systemctl show --value -p ControlGroup "$scope")"
same "/sys/fs/cgroup/sbxd.slice/$scope" "$(find /sys/fs/cgroup -name 'sbxd-*')"
same max "$(<"/sys/fs/cgroup/sbxd.slice/$scope/pids.max")"
systemctl daemon-reload
systemctl daemon-reexec
systemctl kill -s CONT "$scope"
inside 'tail /dev/zero; echo $?' 137
same active "$(systemctl is-active "$scope")"
inside 'busybox wget -qO- http://203.0.113.11:8080/ 2>&1 | grep -c refused' 1 # without the hooks, nothing would answer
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

rm audit.jsonl sandbox-diff-box-*.patch
eventually nothing_runs

echo "== systemctl stop ends a sandbox in order"
start_stubborn stopped
systemctl stop "$(scope_of stopped)"
stopped_in_order stopped
eventually nothing_runs

echo "== a supervisor is killed"
start_stubborn orphan
kill -KILL "$(<"/sys/fs/cgroup/sbxd.slice/$(scope_of orphan)/supervisor/cgroup.procs")"
eventually nothing_runs
has '^\+work$' as member sbxd diff orphan

echo "== a top-level cgroup, as earlier releases made, is cleaned up too"
systemctl stop sbxd
mv /run/systemd/system /run/systemd/hidden # by which sbxd knows that systemd runs
start_stubborn earlier
mv /run/systemd/hidden /run/systemd/system
systemctl restart sbxd
has_begun earlier
kill -KILL "$(<"/sys/fs/cgroup/sbxd-$(id_of earlier)/supervisor/cgroup.procs")"
eventually nothing_runs

echo "== verify"
sbxd verify | grep -E 'FAIL|passed, '

echo "== purge, with a sandbox running"
as member sbxd run -d --workspace none sleep 1000 >/dev/null
dpkg --purge sbxd >/dev/null
left=$(ls -d /usr/bin/sbxd /etc/sbxd /run/sbxd /var/lib/sbxd /sys/fs/cgroup/sbxd[-.]* /sys/class/net/sbxd* 2>/dev/null || true)
left+=$({ iptables-save && cat /proc/mounts /proc/[0-9]*/comm && systemctl list-units --state=active; } 2>/dev/null | grep sbxd || true)
[[ -z $left ]] || { echo "left: $left" && false; }
[[ $(</proc/sys/net/ipv4/ip_forward) == 1 ]] # Docker's

echo "== shutdown, with the state on a filesystem of its own"
mkfs.ext4 -q /state.img 512M >/dev/null
mkdir /var/lib/sbxd
mount -o loop /state.img /var/lib/sbxd
dpkg -i /test/new.deb >/dev/null
start_stubborn detached
# The clients of these two get SIGTERM and SIGKILL. The second is dead before its scope's turn comes.
for run in terminated:TERM killed:KILL; do
	systemd-run -q --uid member --same-dir -p "KillSignal=${run#*:}" sbxd run --name "${run%:*}" sh -c "$stubborn"
	eventually has_begun "${run%:*}"
done
systemd-run -q --remain-after-exit -p "After=$(scope_of killed)" -p 'ExecStop=sleep 5' true
echo 'all is well'
