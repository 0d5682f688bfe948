package tests

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/cli/doctor"
	"sbxd/internal/lab"
)

func (w world) onTheInternet(script string) {
	w.t.Helper()
	var out []byte
	err := w.OnInternet(func() (err error) {
		out, err = exec.Command("sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; "+script).CombinedOutput()
		return err
	})
	require.NoError(w.t, err, "%s", out)
}

// resolveAt gives the host another resolver on the internet.
func (w world) resolveAt(addr string) (resolver *lab.DNS) {
	require.NoError(w.t, w.OnInternet(func() (err error) {
		resolver, err = lab.ServeDNS(netip.AddrPortFrom(netip.MustParseAddr(addr), 53))
		return err
	}))
	w.t.Cleanup(func() { resolver.Close() })
	require.NoError(w.t, w.WriteHostFile("resolv.conf", "nameserver "+addr+"\n"))
	return resolver
}

func TestAVPNComesUpMidRun(t *testing.T) {
	w := newFirewalledWorld(t, "nft")
	s := w.start("--allow a.test,b.test")
	s.reaches("https://a.test/")

	carrier := w.Command("sleep", "600") // it names the host's namespace
	require.NoError(t, carrier.Start())
	w.onTheInternet(fmt.Sprintf(`ip link add vpn mtu 1280 type veth peer vpn mtu 1280 netns %d
		ip addr add 10.8.0.1/24 dev vpn; ip link set vpn up; ip link set uplink down`, carrier.Process.Pid))
	w.host("ip addr add 10.8.0.2/24 dev vpn; ip link set vpn up; ip route add 0.0.0.0/1 via 10.8.0.1; ip route add 128.0.0.0/1 via 10.8.0.1")
	resolver := w.resolveAt("10.8.0.1")

	require.Equal(t, lab.Digest(lab.Content(1<<20)), s.reaches("https://b.test/bytes/1048576").Digest)
	s.reaches("https://a.test/")
	require.Positive(t, resolver.Asked("b.test"))
	require.Contains(t, w.Origin.Requests("a.test")[1].Remote, "10.8.0.2:")
	require.False(t, w.routes("lan"))
	w.finishIn(s, map[string]string{"a.test": "kernel", "b.test": "kernel"})
	w.requireClean(s.ID)
}

func TestAnUplinkWithOnlyIPv6(t *testing.T) {
	t.Parallel()
	for _, lane := range []string{"relay", "kernel"} {
		t.Run(lane, func(t *testing.T) {
			w := newFirewalledWorld(t, "nft")
			w.host("ip link del lan; ip -4 addr flush dev uplink")
			w.routeIPv6()
			w.resolveAt("2001:db8:ffff::1")
			if lane == "kernel" {
				require.NoError(t, w.ForwardIPv6())
			}
			report, _ := w.doctor()
			require.Equal(t, []string{"none", lane}, []string{report.IPv4.Lane, report.IPv6.Lane})

			require.Equal(t, "hello from a.test\n", w.ok("--allow a.test", "curl -fsS https://a.test/"))
			s := w.start("--allow a.test")
			require.Empty(t, s.Lookup("a.test").Addrs)
			require.Contains(t, s.reaches("https://a.test/").Peer, lab.Shared6.String())
			require.NotEqual(t, 200, s.GetVia("https://b.test/", lab.Shared6).Status)
			require.False(t, w.Origin.Saw("b.test"))
			w.finishIn(s, map[string]string{"a.test": lane})
		})
	}
}

func TestTheAdministratorsSubnet(t *testing.T) {
	w := newWorld(t)
	w.write("config/config.json", `{"subnet": "10.77.3.48/28"}`)
	w.host("ip route add 10.0.0.0/8 via 192.0.2.1; for n in $(seq 49 61); do ip route add 10.77.3.$n dev lo; done")
	s := w.start("--allow a.test")
	addr, err := s.Addr()
	require.NoError(t, err)
	require.Equal(t, "10.77.3.62", addr.String())
	s.reaches("https://a.test/")
	w.fails(125, "every address in 10.77.3.48/28 is taken", "", "true")
}

func TestTheLastInstallationToLeaveKeepsTheHostsOwnForwarding(t *testing.T) {
	w := newFirewalledWorld(t, "nft")
	w.host("echo 1 >/proc/sys/net/ipv4/conf/lan/forwarding")
	before := w.state()
	s := w.start("--allow a.test")
	require.NoError(t, os.Remove(filepath.Join(w.Paths.Run(), "forwarding.json"))) // as if another had come first
	s.reaches("https://a.test/")
	w.ok("", "true")
	s.stop()
	require.NoError(t, w.StopService())
	require.Equal(t, before, w.state())
}

func TestForwardingThatOthersSwitch(t *testing.T) {
	w := newFirewalledWorld(t, "nft")
	w.host("echo 1 >/proc/sys/net/ipv4/conf/lan/forwarding")
	before := w.state()
	w.ok("", "true")
	require.NoError(t, w.StopService())
	require.Equal(t, before, w.state())

	w.host("echo 0 >/proc/sys/net/ipv4/conf/lan/forwarding")
	s := w.start("--allow a.test")
	w.host("echo 1 >/proc/sys/net/ipv4/ip_forward")
	w.until("the host routes, as its owner wants", func() bool { return w.routes("lan") })
	w.host("echo 0 >/proc/sys/net/ipv4/ip_forward")
	s.reaches("https://a.test/")
	require.False(t, w.routes("lan"))
	s.stop()
	w.requireClean(s.ID)
}

func (w world) doctorAs(user *syscall.Credential) (report doctor.Report, status int) {
	w.t.Helper()
	cmd := w.Command(plain, "doctor", "--json")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user}
	r := w.finish(cmd)
	require.NoError(w.t, json.Unmarshal([]byte(r.stdout), &report), r.stderr)
	for _, f := range report.Findings {
		require.Equal(w.t, f.Status == doctor.OK, f.Remedy == "", f)
	}
	require.Equal(w.t, report.OK, r.status == 0)
	return report, r.status
}

func (w world) doctor() (doctor.Report, int) { return w.doctorAs(nil) }

func requireFinding(t *testing.T, report doctor.Report, check string, status doctor.Status, says string) {
	t.Helper()
	for _, f := range report.Findings {
		if f.Check == check && f.Status == status && strings.Contains(f.Detail+f.Remedy, says) {
			return
		}
	}
	require.Failf(t, "a finding is missing", "%s %s %q in %+v", check, status, says, report.Findings)
}

func TestDoctor(t *testing.T) {
	w := newFirewalledWorld(t, "nft")
	w.routeIPv6()
	w.host(startDocker)
	before := w.state()
	report, status := w.doctor()
	require.Zero(t, status, report)
	require.Equal(t, []string{"kernel", "relay"}, []string{report.IPv4.Lane, report.IPv6.Lane})
	requireFinding(t, report, "features", doctor.OK, "work")
	requireFinding(t, report, "resolver", doctor.OK, "192.0.2.1:53")
	requireFinding(t, report, "firewalls", doctor.OK, "Docker")
	require.Regexp(t, `(?m)^ok +cgroups +v2 at(.|\n)*^Lane for IPv4: kernel \(`, w.host("sbxd doctor"))
	require.Equal(t, before, w.state())
	require.NoDirExists(t, w.Paths.State)
	require.NoDirExists(t, w.Paths.Run())

	report, status = w.doctorAs(&syscall.Credential{Uid: 4242, Gid: 4242})
	require.Equal(t, 1, status)
	require.Equal(t, "unknown", report.IPv4.Lane)
	requireFinding(t, report, "service", doctor.Fail, "systemctl start sbxd.socket")
	requireFinding(t, report, "firewalls", doctor.Unknown, "sudo sbxd doctor")

	w.write("config/config.json", `{"subnet": "198.51.100.0/24", "dns": ["127.0.0.1:5353"]}`)
	report, _ = w.doctor()
	requireFinding(t, report, "subnet", doctor.Warn, "198.51.100.0/24")
	requireFinding(t, report, "resolver", doctor.Warn, "127.0.0.1:5353")

	w.write("config/config.json", `{"upstreamProxy": "http://me:hunter2@proxy.test:3128"}`)
	report, _ = w.doctor()
	require.Equal(t, "relay", report.IPv4.Lane)
	requireFinding(t, report, "settings", doctor.Warn, "chmod 600")
	require.NotContains(t, fmt.Sprint(report), "hunter2")

	w.write("config/config.json", `{"subnets": "10.1.0.0/16"}`)
	report, status = w.doctor()
	require.Equal(t, 1, status)
	requireFinding(t, report, "settings", doctor.Fail, "config.json:1")
}
