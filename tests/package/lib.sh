# shellcheck shell=bash
# What the scripts of both boots share. They run in a guest where systemd is PID 1.
set -euo pipefail
trap '[[ $? == 0 ]] || { echo "FAIL: $BASH_COMMAND"; cat /tmp/box.err; journalctl --no-pager -n 60; }' EXIT
export NO_COLOR=1 SYSTEMD_COLORS=0 SYSTEMD_PAGER=

as() { setpriv --reuid "$1" --regid "$1" --init-groups --reset-env "${@:2}"; }
eventually() {
	for _ in $(seq 120); do
		if "$@"; then return; fi
		sleep 1
	done
	return 1
}
# same WANTED GOT
same() { [[ $2 == "$1" ]] || { echo "wanted '$1', got '$2'" && false; }; }
# has PATTERN COMMAND... looks for a pattern in all that a command prints.
has() {
	local text
	text=$("${@:2}" 2>&1) || true
	grep -qE -e "$1" <<<"$text" || { echo "${*:2}: wanted '$1', got '$text'" && false; }
}

connect_to_internet() {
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
}

# id_of NAME prints the id of a running sandbox of the member.
id_of() { basename "$(readlink "/run/sbxd/sbxd.sock.d/names/$(id -u member).$1")"; }
scope_of() { echo "sbxd-$(id_of "$1").scope"; }
# nothing_runs succeeds if no sandbox has a scope, a cgroup, a link or a directory.
nothing_runs() {
	[[ -z $(systemctl list-units --all --no-legend 'sbxd-*.scope') ]] &&
		[[ -z $(find /sys/fs/cgroup -maxdepth 3 -name 'sbxd-*' 2>&1) ]] &&
		[[ -z $(find /sys/class/net -name 'sbxd*')$(ls /run/sbxd/sbxd.sock.d/sandboxes) ]]
}

# This command notes SIGTERM in the project and goes on, so it is killed when its grace period is over.
readonly stubborn='trap "echo farewell >signalled" TERM; echo work >result; while :; do sleep 1000 & wait; done'
has_begun() { as member sbxd exec "$1" test -e result 2>/dev/null; }
start_stubborn() {
	as member sbxd run -d --name "$1" "${@:2}" sh -c "$stubborn" >/dev/null
	eventually has_begun "$1"
}
# stopped_in_order NAME checks what the stubborn command left.
stopped_in_order() {
	has '^\+work$' as member sbxd diff "$1"
	has '^\+farewell$' as member sbxd diff "$1"
	has 'ended \(137' as member sbxd audit "$1"
}
