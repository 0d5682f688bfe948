package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/audit"
)

// firewalledWorld is a lab whose host has a private /run, a neighbour on a LAN, and one backend of iptables.
// It has no route for IPv6, over which a client would get around what drops IPv4.
type firewalledWorld struct {
	world
	unpacked string // runs a program of ufw or firewalld
	tree     string
	sent     *int
}

func newFirewalledWorld(t *testing.T, backend string) firewalledWorld {
	need(t, "nft", "iptables-"+backend)
	here, err := os.Getwd()
	require.NoError(t, err)
	tree := filepath.Join(here, "../build/unpacked")
	w := firewalledWorld{newWorld(t), fmt.Sprintf("unshare --mount %s/testdata/unpacked.sh %s ", here, tree), tree, new(int)}
	w.host(`mount -t tmpfs tmpfs /run; ip -6 route del default
		for tool in iptables ip6tables; do for job in "" -save -restore; do
			ln -sf /usr/sbin/$tool-` + backend + `$job /etc/alternatives/$tool$job
		done; done`)
	w.addNeighbour("lan", "198.51.100")
	return w
}

func (w firewalledWorld) routeIPv6() { w.host("ip -6 route add default via 2001:db8:ffff::1") }

// addNeighbour connects a machine that uses the host as its router.
func (w firewalledWorld) addNeighbour(link, subnet string) {
	w.host(fmt.Sprintf(`ip netns add %[1]s; ip link add %[1]s type veth peer eth0 netns %[1]s
		ip addr add %[2]s.1/25 dev %[1]s; ip link set %[1]s up
		ip -n %[1]s addr add %[2]s.2/25 dev eth0; ip -n %[1]s link set eth0 up; ip -n %[1]s route add default via %[2]s.1`, link, subnet))
}

// routes reports whether a datagram from a neighbour gets to the internet. One from the host follows it, and must.
func (w firewalledWorld) routes(link string) bool {
	*w.sent++
	text := fmt.Sprintf("datagram-%d-", *w.sent)
	w.host(fmt.Sprintf(`ip netns exec %s bash -c 'echo %sfirst >/dev/udp/203.0.113.10/123'; bash -c 'echo %[2]slast >/dev/udp/203.0.113.10/123'`, link, text))
	w.until("the host's own datagram arrives", func() bool { return w.Origin.Saw(text + "last") })
	return w.Origin.Saw(text + "first")
}

func (w firewalledWorld) awaitRule(pattern string) {
	w.t.Helper()
	w.until("a rule matches "+pattern, func() bool { return regexp.MustCompile(pattern).MatchString(w.rules()) })
}

func (w firewalledWorld) rules() string {
	return w.host("iptables -w -S; ip6tables -w -S; nft --stateless list ruleset")
}

// state is all that sbxd must leave as it was.
func (w firewalledWorld) state() string {
	return w.rules() + w.host("grep -r . /proc/sys/net/ipv4/conf /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/*/forwarding | sort")
}

// finishIn stops the sandbox, checks the lane of each name's last answered connection, and returns the notices.
func (w firewalledWorld) finishIn(s sandbox, lanes map[string]string) string {
	w.t.Helper()
	records, notices := s.stop()
	for name, lane := range lanes {
		found := slices.DeleteFunc(only(records, audit.Connect, name), func(r audit.Record) bool { return r.BytesIn == 0 })
		require.NotEmpty(w.t, found, name)
		require.EqualValues(w.t, lane, found[len(found)-1].Lane, name)
	}
	require.NoError(w.t, w.StopService())
	return notices
}

// staysClosed checks that an accept of ours in another firewall lets no more out than before.
func (w firewalledWorld) staysClosed(s sandbox) {
	w.t.Helper()
	require.NotEqual(w.t, 200, s.Get("https://closed.example/").Status)
	require.False(w.t, w.Origin.Saw("closed.example"))
	require.False(w.t, w.routes("lan"))
}

func forEachBackend(t *testing.T, test func(*testing.T, firewalledWorld)) {
	t.Parallel()
	for _, backend := range []string{"nft", "legacy"} {
		t.Run(backend, func(t *testing.T) { test(t, newFirewalledWorld(t, backend)) })
	}
}

// startDocker does to forwarding what dockerd does. It makes the chain drop only if it finds forwarding off.
const startDocker = `[ "$(cat /proc/sys/net/ipv4/ip_forward)" = 1 ] || { echo 1 >/proc/sys/net/ipv4/ip_forward; iptables -w -P FORWARD DROP; }
	printf '%s\n' '*filter' ':DOCKER-USER -' ':DOCKER-FORWARD -' '-F FORWARD' '-A FORWARD -j DOCKER-USER' '-A FORWARD -j DOCKER-FORWARD' \
		'-A DOCKER-FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT' '-A DOCKER-FORWARD ! -i docker0 -o docker0 -j DROP' \
		'-A DOCKER-FORWARD -i docker0 -j ACCEPT' '-A DOCKER-USER -j RETURN' COMMIT | iptables-restore -w --noflush`

const acceptedByDocker = `-A DOCKER-USER -o sbxd\+`

func TestDockerStartsFirst(t *testing.T) {
	forEachBackend(t, func(t *testing.T, w firewalledWorld) {
		w.addNeighbour("docker0", "172.17.0")
		w.host(startDocker)
		before := w.state()
		s := w.start("--allow *.test.test")
		s.reaches("https://first.test.test/")
		w.staysClosed(s)
		w.until("containers are routed", func() bool { return w.routes("docker0") })

		w.host(startDocker) // which empties DOCKER-USER here, as a restore of saved rules would
		w.awaitRule(acceptedByDocker)
		s.reaches("https://reloaded.test.test/")
		require.NotContains(t, w.finishIn(s, map[string]string{"first.test.test": "kernel", "reloaded.test.test": "kernel"}), "relay")
		require.Equal(t, before, w.state())
	})
}

func TestDockerStartsAfterUs(t *testing.T) {
	forEachBackend(t, func(t *testing.T, w firewalledWorld) {
		s := w.start("--allow a.test")
		w.addNeighbour("docker0", "172.17.0")
		w.host(startDocker)
		w.awaitRule(acceptedByDocker)
		s.reaches("https://a.test/")
		w.until("containers are routed", func() bool { return w.routes("docker0") })
		w.staysClosed(s)
		w.finishIn(s, map[string]string{"a.test": "kernel"})

		require.NotContains(t, w.rules(), "sbxd")
		require.True(t, w.routes("docker0"))
		require.False(t, w.routes("lan"))
	})
}

func (w firewalledWorld) installUFW() {
	require.FileExists(w.t, w.tree+"/usr/sbin/ufw", "run `make deps`")
	w.host("cd " + w.tree + `; rm -rf /etc/ufw; cp -R etc/ufw /etc; cp etc/default/ufw /etc/default
		cp usr/share/ufw/iptables/*.rules usr/share/ufw/ufw.conf /etc/ufw`)
}

func TestUFW(t *testing.T) {
	forEachBackend(t, func(t *testing.T, w firewalledWorld) {
		const accepted = `-A ufw-after-forward -i sbxd\+`
		w.installUFW()
		s := w.start("--allow *.test.test")
		w.host(w.unpacked + "ufw --force enable")
		w.awaitRule(accepted)
		s.reaches("https://later.test.test/")
		w.host(w.unpacked + "ufw reload")
		w.awaitRule(accepted)
		s.reaches("https://reloaded.test.test/")
		require.Contains(t, w.host(w.unpacked+"ufw status"), "Status: active")
		require.NotContains(t, w.finishIn(s, map[string]string{"later.test.test": "kernel", "reloaded.test.test": "kernel"}), "relay")

		w.routeIPv6()
		require.NoError(t, w.ForwardIPv6())
		before := w.state()
		require.NotContains(t, before, "sbxd")
		w.DNS.Set("four.test.test", "60 A 203.0.113.10")
		w.DNS.Set("six.test.test", "60 AAAA 2001:db8::10")
		s = w.start("--allow *.test.test")
		s.reaches("https://four.test.test/")
		s.reaches("https://six.test.test/")
		w.staysClosed(s)
		w.finishIn(s, map[string]string{"four.test.test": "kernel", "six.test.test": "kernel"})
		require.Equal(t, before, w.state())
	})
}

// startFirewalld starts it on a system bus of the lab's own.
func (w firewalledWorld) startFirewalld(backend string) {
	require.FileExists(w.t, w.tree+"/usr/sbin/firewalld", "run `make deps`")
	bus := w.write("bus.conf", `<busconfig><listen>unix:path=/run/dbus/system_bus_socket</listen><auth>EXTERNAL</auth>
		<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>`)
	w.host("mkdir /run/dbus; rm -rf /etc/firewalld; cp -R " + w.tree + "/etc/firewalld /etc; sed -i 's/^FirewallBackend=.*/FirewallBackend=" + backend + "/' /etc/firewalld/firewalld.conf")
	for _, step := range [][2]string{
		{"dbus-daemon --nofork --config-file " + bus, "test -S /run/dbus/system_bus_socket"},
		{"firewalld --nofork --nopid", "nft list ruleset | grep -q FWD_public"},
	} {
		daemon := w.Command("sh", "-c", "exec "+w.unpacked+step[0])
		require.NoError(w.t, daemon.Start())
		w.t.Cleanup(func() { daemon.Process.Kill(); daemon.Wait() })
		w.eventually(func() error { _, err := w.Command("sh", "-c", step[1]).Output(); return err })
	}
}

func TestFirewalld(t *testing.T) {
	w := newFirewalledWorld(t, "nft")
	const accepted = `iifname "sbxd\*".* filter_FWD_trusted`
	firewallCmd := func(args string) string { return strings.TrimSpace(w.host(w.unpacked + "firewall-cmd " + args)) }
	s := w.start("--allow *.test.test")
	w.startFirewalld("nftables")
	w.awaitRule(accepted)
	s.reaches("https://later.test.test/")
	firewallCmd("--reload")
	w.awaitRule(accepted)
	s.reaches("https://reloaded.test.test/")
	w.staysClosed(s)
	require.NotContains(t, w.finishIn(s, map[string]string{"later.test.test": "kernel", "reloaded.test.test": "kernel"}), "relay")

	before := w.state()
	require.NotContains(t, before, "sbxd")
	s = w.start("--allow a.test")
	s.reaches("https://a.test/")
	w.finishIn(s, map[string]string{"a.test": "kernel"})
	require.Equal(t, before, w.state())

	// What the administrator has set is not ours to take away.
	firewallCmd("--zone trusted --add-interface sbxd+")
	s = w.start("--allow a.test")
	s.reaches("https://a.test/")
	w.finishIn(s, map[string]string{"a.test": "kernel"})
	require.Equal(t, "trusted", firewallCmd("--get-zone-of-interface sbxd+"))
}

func TestFirewalldOnIptables(t *testing.T) {
	w := newFirewalledWorld(t, "nft")
	w.startFirewalld("iptables")
	s := w.start("--allow a.test")
	s.reaches("https://a.test/")
	w.staysClosed(s)
	w.finishIn(s, map[string]string{"a.test": "kernel"})
	require.NotContains(t, w.rules(), "sbxd")
}

func TestFirewallsThatWeMayNotChange(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ settings, script, says string }{
		"unknown":   {"{}", `nft 'table inet vpn { chain only { type filter hook forward priority 0; policy drop; }; }'`, "inet vpn"},
		"no D-Bus":  {"{}", `nft 'table inet firewalld { chain left { type filter hook forward priority 0; reject; }; }'`, "cannot change"},
		"legacy":    {"{}", "iptables-legacy -w -A FORWARD -j REJECT", "iptables-legacy"},
		"forbidden": {`{"changeFirewalls": false}`, startDocker, "Docker"},
		"sysctl":    {"{}", "cd /proc/sys/net/ipv4; echo 1 >ip_forward; echo 0 >conf/uplink/forwarding", "uplink.forwarding"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newFirewalledWorld(t, "nft")
			w.write("config/config.json", c.settings)
			w.host(c.script)
			before := w.state()
			report, status := w.doctor()
			require.Zero(t, status)
			require.Equal(t, "relay", report.IPv4.Lane)
			require.Contains(t, report.IPv4.Reason, c.says)

			s := w.start("--allow a.test")
			s.reaches("https://a.test/")
			require.NotContains(t, w.host("iptables -S"), "sbxd")
			require.Contains(t, w.finishIn(s, map[string]string{"a.test": "relay"}), c.says)
			require.Equal(t, before, w.state())
		})
	}
}
