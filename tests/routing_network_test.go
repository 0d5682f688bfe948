//go:build network

package tests

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/audit"
	"sbxd/internal/cli/doctor"
	"sbxd/internal/lab"
	"sbxd/internal/lab/probe"
)

// The host's addresses, by which a server can tell the way that a connection took.
const (
	direct4, direct6 = "192.0.2.2", "2001:db8:ffff::2"
	tunnel4, tunnel6 = "10.8.0.2", "2001:db8:8::2"
)

// Scripts that route as VPNs do. The table 52 leads into the tunnel, and `both` runs ip for each address family.
const (
	tailscale = `both rule add pref 5210 fwmark 0x80000/0xff0000 lookup main
		both rule add pref 5230 fwmark 0x80000/0xff0000 lookup default
		both rule add pref 5250 fwmark 0x80000/0xff0000 unreachable
		both rule add pref 5270 lookup 52
		`
	wgQuick = `both rule add not fwmark 52 lookup 52; both rule add lookup main suppress_prefixlength 0
		sysctl -qw net.ipv4.conf.all.src_valid_mark=1 net.ipv4.conf.all.rp_filter=1
		nft 'table ip wg-quick {
			chain preraw {
				type filter hook prerouting priority -300; iifname != "vpn" ip daddr 10.8.0.2 fib saddr type != local drop;
			}
			chain premangle { type filter hook prerouting priority -150; meta l4proto udp meta mark set ct mark; }
			chain postmangle { type filter hook postrouting priority -150; meta l4proto udp mark 52 ct mark set mark; }
		}'
		`
	strictReversePath = `sysctl -qw net.ipv4.conf.all.rp_filter=1
		nft 'table ip6 rpfilter {
			chain pre { type filter hook prerouting priority 10; meta l4proto tcp fib saddr . iif oif missing drop; }
		}'
		`
)

// newTunnelWorld has a second link to the internet, which no rule leads to yet. The host forwards IPv6.
// The Origin answers /from with the client's address.
func newTunnelWorld(t *testing.T) firewalledWorld {
	w := newFirewalledWorld(t, "nft")
	w.routeIPv6()
	require.NoError(t, w.ForwardIPv6())
	carrier := w.Command("sleep", "600") // it names the host's namespace
	require.NoError(t, carrier.Start())
	const noDAD = "sysctl -qw net.ipv6.conf.vpn.accept_dad=0; ip link set vpn up; "
	w.onTheInternet(fmt.Sprintf("ip link add vpn mtu 1280 type veth peer vpn mtu 1280 netns %d; ", carrier.Process.Pid) +
		noDAD + "ip addr add 10.8.0.1/24 dev vpn; ip addr add 2001:db8:8::1/64 dev vpn")
	w.host(noDAD + `ip addr add 10.8.0.2/24 dev vpn; ip addr add 2001:db8:8::2/64 dev vpn
		ip route add default dev vpn table 52; ip route add throw 192.0.2.0/24 table 52
		ip -6 route add default via 2001:db8:8::1 table 52`)
	w.Origin.HandleFunc("/from", func(rw http.ResponseWriter, r *http.Request) {
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		io.WriteString(rw, host+"\n")
	})
	w.DNS.Set("four.test", "60 A "+lab.Shared4.String())
	w.DNS.Set("six.test", "60 AAAA "+lab.Shared6.String())
	w.DNS.Set("other.test", "60 A 203.0.113.200")
	return w
}

func (w firewalledWorld) route(script string) {
	w.t.Helper()
	w.host(`both() { ip -4 "$@"; ip -6 "$@"; }; ` + script)
}

func (w firewalledWorld) routing() string {
	return w.host("ip -4 rule; ip -6 rule; ip -4 route show table all")
}

// lanesOf returns the lane of the last answered connection to each name.
func lanesOf(records []audit.Record, names ...string) (lanes []string) {
	for _, name := range names {
		for _, r := range slices.Backward(only(records, audit.Connect, name)) {
			if r.Traffic != nil && r.BytesIn > 0 {
				lanes = append(lanes, string(r.Lane))
				break
			}
		}
	}
	return lanes
}

func TestSandboxesAreRoutedAsTheirUserIs(t *testing.T) {
	t.Parallel()
	// from and lanes are for four.test, six.test and other.test.
	const (
		direct, tunnel = direct4 + " " + direct6 + " " + direct4, tunnel4 + " " + tunnel6 + " " + tunnel4
		kernel, relay  = "kernel kernel kernel", "relay relay relay"
		marked         = "both rule add pref 100 fwmark 7 lookup 52; "
	)
	for name, c := range map[string]struct{ rules, from, lanes string }{
		"a Tailscale exit node":    {tailscale, tunnel, kernel},
		"with strict rp_filter":    {tailscale + strictReversePath, tunnel, kernel},
		"wg-quick":                 {wgQuick, tunnel, kernel},
		"a rule for the user":      {"both rule add uidrange 4201-4201 lookup 52", tunnel, relay},
		"a rule for all but users": {"both rule add not uidrange 1000-60000 lookup 52", direct, relay},
		"a rule for another user":  {"both rule add uidrange 4202-4202 lookup 52", direct, kernel},
		"a rule for local packets": {"both rule add iif lo lookup 52", tunnel, relay},
		"a rule by destination":    {"ip rule add to 203.0.113.0/25 lookup 52", tunnel4 + " " + direct6 + " " + direct4, kernel},
		"a rule by port":           {"both rule add ipproto tcp dport 443 lookup 52", tunnel, kernel},
		"a rule for each uplink's source": {
			"ip rule add from 10.8.0.2 lookup 52; ip -6 rule add from 2001:db8:8::2 lookup 52; " + strictReversePath, direct, kernel,
		},
		"a rule that drops private sources": {"ip rule add from 10.0.0.0/8 blackhole", direct, "relay kernel relay"},
		"a split tunnel for the user": {
			"ip route add 203.0.113.0/25 dev vpn table 53; ip rule add uidrange 4201-4201 lookup 53",
			tunnel4 + " " + direct6 + " " + direct4, "relay kernel kernel",
		},
		"a table with its own source, as for IPsec": {
			`ip addr add 192.0.2.9/32 dev uplink; ip route add default via 192.0.2.1 src 192.0.2.9 table 220
			ip rule add pref 220 lookup 220`, "192.0.2.9 " + direct6 + " 192.0.2.9", "relay kernel relay",
		},
		"a rule with priority 0": {"ip rule add pref 0 lookup 52", tunnel4 + " " + direct6 + " " + tunnel4, "relay kernel relay"},
		"a mark from nftables": {marked + `nft 'table inet split {
			chain out { type route hook output priority mangle; meta skuid 4201 tcp dport 443 meta mark set 7; }
			chain post { type nat hook postrouting priority srcnat; oifname "vpn" masquerade; }
		}'`, tunnel, relay},
		"a mark from legacy iptables": {marked + `iptables-legacy -t mangle -A OUTPUT -p tcp -j MARK --set-mark 7
			nft 'table ip split { chain post { type nat hook postrouting priority srcnat; oifname "vpn" masquerade; }; }'`,
			tunnel4 + " " + direct6 + " " + tunnel4, "relay kernel relay"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newTunnelWorld(t)
			w.route(c.rules)
			before := w.routing()
			ann, _ := w.team()
			const fetch = "curl -fsS -m 30 https://four.test/from https://six.test/from https://other.test/from"
			require.Equal(t, strings.Fields(c.from), strings.Fields(ann.does(fetch)), "on the host")

			r := w.finish(ann.command("sbxd run --allow four.test,six.test,other.test --audit ../audit " + fetch))
			require.Equal(t, strings.Fields(c.from), strings.Fields(r.stdout), r.stderr)
			lanes := lanesOf(must(lab.ReadAudit(ann.home+"/audit")), "four.test", "six.test", "other.test")
			require.Equal(t, strings.Fields(c.lanes), lanes, r.stderr)

			w.Env = append(w.Env, "SUDO_UID=4201", "SUDO_GID=4201")
			report, _ := w.doctor()
			require.Equal(t, lanes[:2], []string{report.IPv4.Lane, report.IPv6.Lane})
			if c.lanes == kernel {
				require.Empty(t, r.stderr)
				requireFinding(t, report, "routing", doctor.OK, "routing rules")
			} else {
				require.Equal(t, 1, strings.Count(r.stderr, "take the relay"), r.stderr)
				requireFinding(t, report, "routing", doctor.Warn, "take the relay")
			}
			w.requireClean()
			require.Equal(t, before, w.routing())
		})
	}
}

func TestRoutingRulesChangeMidRun(t *testing.T) {
	w := newTunnelWorld(t)
	before := w.routing()
	s := w.start("--allow four.test,six.test,other.test,udp://four.test:123")
	comesFrom := func(four, six string) {
		t.Helper()
		from := func(name string) string { return strings.TrimSpace(s.Get("https://" + name + "/from").Text) }
		w.until("connections come from "+four, func() bool { return from("four.test") == four && from("six.test") == six })
	}
	echo := func() probe.Result {
		return s.Do(probe.Step{Op: probe.UDP, Target: "four.test:123", Data: []byte("ping")})
	}
	comesFrom(direct4, direct6)
	require.NotContains(t, w.host("ip rule"), "proto", "a host without rules gets none")

	w.route(tailscale)
	comesFrom(tunnel4, tunnel6)
	require.Equal(t, "ping", echo().Text)
	require.Equal(t, lab.Digest(lab.Content(1<<20)), s.reaches("https://four.test/bytes/1048576").Digest)
	require.NotEqual(t, 200, s.GetVia("https://closed.test/", lab.Shared4).Status)
	require.False(t, w.Origin.Saw("closed.test"))
	require.False(t, w.routes("lan"))

	w.route("for pref in 5210 5230 5250 5270; do both rule del pref $pref; done")
	comesFrom(direct4, direct6)
	w.route(wgQuick)
	comesFrom(tunnel4, tunnel6)
	require.Regexp(t, `(?s)suppress_prefixlength.*not from all fwmark`, w.host("ip rule"), "wg-quick's rules keep their order")
	w.route("both rule del lookup 52; both rule del lookup main suppress_prefixlength 0")
	comesFrom(direct4, direct6)

	// A connection that is open must not go on around a tunnel that forwarded packets miss.
	gate := w.Origin.Gate("held")
	defer gate.Open()
	s.Send(probe.Step{Op: probe.Get, Target: "https://other.test/gate/held"})
	w.until("the request has arrived", func() bool { return len(w.Origin.Requests("other.test")) > 0 })
	w.route("both rule add pref 100 iif lo lookup 52")
	requireRefused(t, s.Next())
	comesFrom(tunnel4, tunnel6)
	requireRefused(t, echo())
	w.route("both rule del pref 100")
	w.until("UDP passes again", func() bool { return echo().Text == "ping" })
	comesFrom(direct4, direct6)

	records, notices := s.stop()
	require.Equal(t, []string{"kernel", "kernel"}, lanesOf(records, "four.test", "six.test"))
	require.Regexp(t, `(?s)take the relay.*other.test \(the host's routing has changed\).*take the kernel lane`, notices)
	require.True(t, slices.ContainsFunc(records, func(r audit.Record) bool { return r.Reason == "UDP cannot take the relay" }))
	w.requireClean(s.ID)
	require.Equal(t, before, w.routing())
}

func TestAKillSwitchHoldsForSandboxes(t *testing.T) {
	w := newTunnelWorld(t)
	w.route("ip rule add pref 90 to 192.0.2.1 lookup main; both rule add pref 100 uidrange 4201-4201 prohibit")
	ann, bob := w.team()
	const fetch = "sbxd run --allow four.test,six.test,203.0.113.200:443 sh -c " +
		`'for to in four.test six.test 203.0.113.200; do curl -kfs -m 30 -o /dev/null https://$to/; echo $?; done'`
	statuses := strings.Fields(ann.does(fetch))
	require.Len(t, statuses, 3)
	require.NotContains(t, statuses, "0")
	require.NotContains(t, statuses, "28", "curl timed out")
	require.Zero(t, w.Origin.Contacts())
	require.True(t, strings.HasPrefix(bob.does(fetch), "0\n0\n"))

	w.Env = append(w.Env, "SUDO_UID=4201", "SUDO_GID=4201")
	report, _ := w.doctor()
	require.Equal(t, []string{"none", "none"}, []string{report.IPv4.Lane, report.IPv6.Lane})
	requireFinding(t, report, "routing", doctor.Warn, "kill switch")
}
