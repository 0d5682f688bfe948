package tests

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"sbxd/internal/audit"
	"sbxd/internal/lab"
	"sbxd/internal/lab/probe"
)

func public(n int) netip.Addr { return netip.AddrFrom4([4]byte{203, 0, 113, byte(n)}) }

func (w world) manyAddresses(name string, n int) {
	var records []string
	for i := range n {
		records = append(records, fmt.Sprint("60 A ", public(100+i)))
	}
	w.DNS.Set(name, records...)
}

// longAliases makes a chain to target that does not fit in 512 bytes, and returns the record that starts it.
func (w world) longAliases(n int, target string) []string {
	record := []string{"60 CNAME " + target + "."}
	for i := range n - 1 {
		label := strings.Repeat(string(rune('a'+i)), 60)
		alias := label + "." + label + ".test"
		w.DNS.Set(alias, record...)
		record = []string{"60 CNAME " + alias + "."}
	}
	return record
}

func TestOnlyTheChainsAddressesAreGranted(t *testing.T) {
	w := newWorld(t)
	w.DNS.Set("end.test", "60 A 203.0.113.20", "unrelated.test. 60 A 203.0.113.21")
	w.DNS.Set("alias.test", w.longAliases(6, "end.test")...)
	s := w.start("--on-deny refuse --allow alias.test")
	require.Equal(t, []netip.Addr{public(20)}, s.Lookup("alias.test").Addrs)
	s.reaches("https://alias.test/")
	requireRefused(t, s.GetVia("https://alias.test/", public(21)))
	requireRefused(t, s.GetVia("https://end.test/", public(20)))
	require.Equal(t, dns.RcodeNameError, s.Lookup("end.test").Rcode)

	s.change("deny", "end.test")
	require.Contains(t, s.Lookup("alias.test").Text, "denied by rule end.test")
	requireRefused(t, s.GetVia("https://alias.test/", public(20)))
}

func TestAnswerTooLargeForUDP(t *testing.T) {
	w := newWorld(t)
	w.manyAddresses("many.test", 100)
	s := w.start("--allow many.test")
	short := s.Do(probe.Step{Op: probe.Lookup, Target: "many.test", NoEDNS: true})
	require.True(t, short.Truncated)
	require.NotEmpty(t, short.Addrs)
	all := s.Do(probe.Step{Op: probe.Lookup, Target: "many.test", Stream: true}).Addrs
	require.Len(t, all, 100)
	for _, addr := range all {
		require.Equal(t, 200, s.GetVia("https://many.test/", addr).Status)
	}
}

func TestAddressesChangeUnderADownload(t *testing.T) {
	w := newWorld(t)
	w.DNS.Set("moving.test", "0 A 203.0.113.30")
	gate := w.Origin.Gate("half")
	w.Origin.HandleFunc("/slow", func(rw http.ResponseWriter, r *http.Request) {
		io.Copy(rw, lab.Content(1<<20))
		gate.Pass(r)
		io.Copy(rw, lab.Content(1<<20))
	})
	next := 30
	w.Origin.HandleFunc("/move", func(http.ResponseWriter, *http.Request) {
		next++
		w.DNS.Set("moving.test", fmt.Sprint("0 A ", public(next)))
	})
	w.Origin.HandleFunc("/finish", func(http.ResponseWriter, *http.Request) { gate.Open() })
	out := w.ok("--allow moving.test", `curl -fsS https://moving.test/slow | wc -c >/tmp/size &
		for i in $(seq 20); do curl -fsS -w '%{remote_ip}\n' https://moving.test/move; done | sort -u | wc -l
		curl -fsS --resolve moving.test:443:203.0.113.30 https://moving.test/finish; wait; cat /tmp/size`)
	require.Equal(t, "20\n2097152\n", out, "the first address works long after its TTL")
}

func TestRemovingOneOfTwoNamesOnAnAddress(t *testing.T) {
	w := newWorld(t)
	s := w.start("--allow a.test,b.test")
	s.reaches("https://a.test/")
	s.reaches("https://b.test/")
	s.change("deny", "a.test")
	requireRefused(t, s.GetVia("https://a.test/", lab.Shared4))
	require.Len(t, w.Origin.Requests("a.test"), 1)
	require.Equal(t, 200, s.GetVia("https://b.test/", lab.Shared4).Status)
	s.change("allow", "a.test")
	require.Equal(t, 200, s.GetVia("https://a.test/", lab.Shared4).Status)
}

func TestQuestionsAreEchoedAndRewritten(t *testing.T) {
	w := newWorld(t)
	w.DNS.Set("api.test", "60 A 203.0.113.10", `60 TXT "note"`, `60 HTTPS 1 . ipv4hint="203.0.113.99"`)
	s := w.start("--allow api.test")
	require.Regexp(t, `(?s);aPi\.TeSt\.\s.*\naPi\.TeSt\.\s+60\s+IN\s+A\s`, s.Lookup("aPi.TeSt").Text)
	s.Lookup("API.test")
	require.Len(t, w.DNS.Questions(), 1, "the second answer is from the cache")
	require.Equal(t, "api.test.", w.DNS.Questions()[0].Question[0].Name)
	require.Contains(t, s.Do(probe.Step{Op: probe.Lookup, Target: "api.test", Type: dns.TypeTXT}).Text, `"note"`)
	require.Contains(t, s.Do(probe.Step{Op: probe.Lookup, Target: "api.test", Type: dns.TypeHTTPS}).Text, "NOERROR")
	require.Len(t, w.DNS.Questions(), 2)

	need(t, "dig")
	w.ok("--allow dig.test", "dig +short +subnet=198.51.100.7/32 +ednsopt=65001:736563726574 +cookie dig.test")
	require.Empty(t, w.DNS.Questions()[2].IsEdns0().Option)
}

func TestHostResolverConfigurations(t *testing.T) {
	w := newWorld(t)
	var stub *lab.DNS
	require.NoError(t, w.OnHost(func() (err error) { stub, err = lab.ServeDNS(netip.MustParseAddrPort("127.0.0.53:53")); return err }))
	defer stub.Close()
	s := w.start("--allow *.test,intranet")

	require.NoError(t, w.WriteHostFile("resolv.conf", "search .\nnameserver 192.0.2.1\n"))
	s.reaches("https://dot.test/")
	require.NotZero(t, w.DNS.Asked("dot.test"))

	require.NoError(t, w.WriteHostFile("resolv.conf", "nameserver 127.0.0.53\nsearch corp.test\noptions edns0 trust-ad\n"))
	s.reaches("https://stub.test/")
	s.reaches("https://intranet/")
	require.NotZero(t, stub.Asked("intranet.corp.test"))

	require.NoError(t, w.OnHost(func() error { os.Remove("/etc/resolv.conf"); return os.Symlink("/nowhere", "/etc/resolv.conf") }))
	s.reaches("https://dangling.test/")
	require.Equal(t, "hello from new.test\n", w.ok("--allow new.test", "curl -sS https://new.test/"))
	require.Zero(t, w.DNS.Asked("stub.test")+w.DNS.Asked("dangling.test"))

	require.NoError(t, w.WriteHostFile("hosts", "203.0.113.77 Listed.test # by hand\n"))
	require.Equal(t, []netip.Addr{public(77)}, s.Lookup("listed.test").Addrs)
}

func TestDeniedNameAtAnyResolver(t *testing.T) {
	w := newWorld(t)
	s := w.start("--on-deny refuse --allow allowed.test,192.0.2.1:53,udp://192.0.2.1:53")
	for _, server := range []string{"", "192.0.2.1", "203.0.113.53", "2001:db8::53"} {
		for _, stream := range []bool{false, true} {
			r := s.Do(probe.Step{Op: probe.Lookup, Target: "denied.test", Via: server, Stream: stream})
			require.Equal(t, dns.RcodeNameError, r.Rcode, r.Err)
			require.Contains(t, r.Text, "EDE: 15 (Blocked): (sbxd: no rule)")
			require.NotEmpty(t, s.Do(probe.Step{Op: probe.Lookup, Target: "allowed.test", Via: server, Stream: stream}).Addrs)
		}
	}
	require.Zero(t, w.DNS.Asked("denied.test"))
	records, _ := s.stop()
	denied := only(records, audit.DNS, "denied.test")
	require.NotEmpty(t, denied)
	for _, r := range denied {
		require.Equal(t, "probe", r.Comm)
	}
}

func TestNoIPv6Route(t *testing.T) {
	w := newWorld(t)
	s := w.start("--allow a.test")
	aaaa := probe.Step{Op: probe.Lookup, Target: "a.test", Type: dns.TypeAAAA}
	require.Equal(t, []netip.Addr{lab.Shared6}, s.Do(aaaa).Addrs)
	w.host("ip -6 route del default")
	r := s.Do(aaaa)
	require.Equal(t, dns.RcodeSuccess, r.Rcode)
	require.Empty(t, r.Addrs)
	require.Equal(t, "203.0.113.10:443", s.reaches("https://a.test/").Peer)
}

func TestNamesThatAreMissingOrMerelyAlike(t *testing.T) {
	w := newWorld(t)
	w.DNS.Set("missing.test")
	s := w.start("--on-deny refuse --allow missing.test,pkg.test")
	require.Equal(t, dns.RcodeNameError, s.Lookup("missing.test").Rcode)
	s.reaches("https://pkg.test/")
	requireRefused(t, s.Get("https://a.pkg.test/"))
	requireRefused(t, s.Get("https://xpkg.test/"))
	s.Lookup(`\027[31m.test`)
	_, notices := s.stop()
	require.Equal(t, strings.ReplaceAll(`sbxd: blocked probe → a.pkg.test (no rule). To allow: sbxd allow NAME a.pkg.test
sbxd: blocked probe → xpkg.test (no rule). To allow: sbxd allow NAME xpkg.test
sbxd: blocked probe → \027[31m.test (invalid name).
`, "NAME", s.Name), notices)
}

func TestPrivateAndLocalAddressesInAnswers(t *testing.T) {
	w := newWorld(t)
	w.DNS.Set("db.corp.test", "60 A 10.99.0.5")
	w.DNS.Set("wiki.corp.test", "60 A 10.99.0.6")
	w.DNS.Set("self.test", "60 A 192.0.2.2")
	s := w.start("--allow *.corp.test,self.test")
	require.Contains(t, s.Get("https://db.corp.test/").Text, "(private address behind a wildcard)")
	require.Contains(t, s.Get("http://self.test/").Text, "(special address)")
	requireRefused(t, s.GetVia("https://db.corp.test/", netip.MustParseAddr("10.99.0.5")))
	require.Zero(t, w.Origin.Contacts())

	s.change("allow", "db.corp.test")
	s.reaches("https://db.corp.test/")
	s.change("allow", "10.99.0.0/24:443")
	s.reaches("https://wiki.corp.test/")
	_, notices := s.stop()
	require.Contains(t, notices, "db.corp.test (private address behind a wildcard). To allow: sbxd allow "+s.Name+" db.corp.test")
}
