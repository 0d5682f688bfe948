package tests

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"sbxd/creds"
	"sbxd/internal/audit"
	"sbxd/internal/lab"
	"sbxd/internal/lab/probe"
)

const proxyPassword = "made-up-p@ss"

// serveSquid runs Squid at 192.0.2.1:3128. Like the stock configuration, it gives no tunnel to port 80.
// It returns what reads its log.
func (w world) serveSquid(password string) (log func() string) {
	dir := filepath.Dir(w.write("squid/check", fmt.Sprintf(
		`while read -r user password; do [ "$user $password" = 'me %s' ] && echo OK || echo ERR; done`, password)))
	access := ""
	if password != "" {
		access = "auth_param basic program /bin/sh " + dir + "/check\nacl known proxy_auth REQUIRED\nhttp_access deny !known\n"
	}
	return w.serveSquidRules(access + `acl web port 80
		acl banned dstdomain banned.test
		http_access deny CONNECT web
		http_access deny banned
		http_access allow all
		`)
}

// serveSquidRules runs Squid with the given access rules, in the lab's directory "squid".
func (w world) serveSquidRules(rules string) (log func() string) {
	unpacked, err := filepath.Abs("../build/unpacked")
	require.NoError(w.t, err)
	require.FileExists(w.t, unpacked+"/usr/sbin/squid", "run `make deps`")
	dir := filepath.Join(w.Dir, "squid")
	config := w.write("squid/squid.conf", rules+fmt.Sprintf(`http_port 192.0.2.1:3128
		dns_nameservers 192.0.2.1
		visible_hostname proxy
		cache deny all
		pinger_enable off
		pid_filename none
		netdb_filename none
		max_filedescriptors 1024
		logformat short %%rm %%ru
		access_log stdio:%s/access.log short
		cache_log %[1]s/cache.log
		mime_table /dev/null
		icon_directory /mnt/usr/share/squid/icons
		error_directory /mnt/usr/share/squid-langpack/en
		err_page_stylesheet /dev/null
		unlinkd_program /bin/true
		logfile_daemon /bin/true
		sslcrtd_program /bin/true
		`, dir))
	require.NoError(w.t, os.Chmod(dir, 0o777))
	cmd := exec.Command("unshare", "-m", "sh", "-ec", `mount -t tmpfs tmpfs /dev/shm; mount --bind "$0" /mnt
		LD_LIBRARY_PATH=$(echo /mnt/usr/lib/*-linux-gnu):/mnt/usr/lib exec /mnt/usr/sbin/squid -N -f "$1" 2>"$1.err"`, unpacked, config)
	cmd.Dir = dir
	require.NoError(w.t, w.OnInternet(cmd.Start))
	w.t.Cleanup(func() { cmd.Process.Kill(); cmd.Wait() })
	w.eventually(func() error {
		if text, _ := os.ReadFile(dir + "/cache.log"); !strings.Contains(string(text), "Accepting HTTP") {
			complaint, _ := os.ReadFile(config + ".err")
			require.NotContains(w.t, string(complaint)+string(text), "FATAL")
			return fmt.Errorf("squid is not ready: %s%s", complaint, text)
		}
		return nil
	})
	return func() string { return w.read("squid/access.log") }
}

// behindProxy leaves the host no way out but the proxy, and no resolver that knows outside names.
func (w world) behindProxy(url string) {
	w.write("config/config.json", `{"upstreamProxy": "`+url+`"}`)
	w.host("ip route del default; ip -6 route del default")
	require.NoError(w.t, w.WriteHostFile("resolv.conf", "nameserver 127.0.0.1\n"))
}

func (w world) awaitLines(log func() string, lines ...string) {
	w.t.Helper()
	w.eventually(func() error {
		if text := log(); slices.ContainsFunc(lines, func(line string) bool { return !strings.Contains(text, line+"\n") }) {
			return errors.New(text)
		}
		return nil
	})
}

func TestUpstreamProxyCarriesEveryKindOfConnection(t *testing.T) {
	for password, userinfo := range map[string]string{"": "", proxyPassword: "me:made-up-p%40ss@"} {
		t.Run(fmt.Sprint("password ", password != ""), func(t *testing.T) {
			w := newKeyWorld(t)
			log := w.serveSquid(password)
			w.behindProxy("http://" + userinfo + "192.0.2.1:3128")
			s := w.start(w.withKey() + "--allow a.test,banned.test,db.test:3306,other.test:22,203.0.113.9:3306,udp://ntp.test:123")
			require.Equal(t, lab.CAName, s.reaches("https://a.test/").Issuer)
			require.Equal(t, lab.Digest(lab.Content(3<<20)), s.reaches("http://a.test/bytes/3145728").Digest)
			require.Equal(t, 200, s.Do(probe.Step{Op: probe.Get, Target: "http://a.test/port", Header: map[string][]string{"Host": {"a.test:8080"}}}).Status)
			s.Lookup("db.test")
			s.Lookup("other.test")
			for _, target := range []string{"db.test:3306", "203.0.113.9:3306"} {
				require.Equal(t, lab.Banner, s.Do(probe.Step{Op: probe.TCP, Target: target}).Text)
			}
			s.reaches("https://api.test/")
			require.Equal(t, realKey, w.last("api.test").Header.Get("X-Key"))
			w.awaitLines(log, "CONNECT a.test:443", "GET http://a.test/port", "CONNECT db.test:3306", "CONNECT 203.0.113.9:3306")

			contacts := w.Origin.Contacts()
			require.Equal(t, 403, s.Get("https://evil.test/").Status)
			require.Equal(t, 403, s.GetVia("https://evil.test/", s.Lookup("a.test").Addrs[0]).Status)
			for _, target := range []string{"other.test:3306", "a.test:3306", "192.0.2.1:3128"} {
				requireRefused(t, s.Do(probe.Step{Op: probe.TCP, Target: target}))
			}
			requireRefused(t, s.Do(probe.Step{Op: probe.UDP, Target: "ntp.test:123", Data: []byte("ping")}))
			requireRefused(t, s.Get("https://banned.test/"))
			require.Equal(t, contacts, w.Origin.Contacts())
			require.NotContains(t, log(), "evil")

			s.Send(probe.Step{Op: probe.Get, Target: "https://a.test/gate/g"})
			require.NoError(t, w.Origin.Gate("g").Await())
			echo := "curl -sS -X TRACE -H 'Max-Forwards: 0' http://a.test/; curl -sS http://banned.test/"
			echoed := w.ok("-q --allow a.test,banned.test", echo)
			require.Contains(t, echoed, "TRACE ")
			s.change("deny", "a.test")
			requireRefused(t, s.Next())

			records, notices := s.stop()
			require.Contains(t, notices, "uses the upstream proxy 192.0.2.1:3128, so all connections take the relay")
			require.Contains(t, notices, "the upstream proxy 192.0.2.1:3128: it answered 403 Forbidden for banned.test:443")
			require.Contains(t, notices, "udp://ntp.test:123 (UDP cannot take the relay)")
			require.False(t, slices.ContainsFunc(records, func(r audit.Record) bool { return r.Lane == audit.Kernel && r.Verdict == audit.Allow }))
			for _, secret := range []string{"made-up-p", base64.StdEncoding.EncodeToString([]byte("me:" + proxyPassword))[4:]} {
				require.NotContains(t, echoed+notices+w.read(s.Name+".jsonl"), secret)
				require.False(t, w.Origin.Saw(secret))
			}
		})
	}
}

func TestTokensAreFetchedThroughTheUpstreamProxy(t *testing.T) {
	w := newKeyWorld(t)
	log := w.serveSquid(proxyPassword)
	w.behindProxy("http://me:made-up-p%40ss@192.0.2.1:3128")
	w.Origin.HandleFunc("POST login.test/token", func(rw http.ResponseWriter, _ *http.Request) {
		rw.Header().Set("Content-Type", "application/json")
		fmt.Fprint(rw, `{"access_token": "machine", "expires_in": 3600}`)
	})
	s := w.start(w.from(`{"oauth2": {"tokenUrl": "https://login.test/token", "clientId": "app", "clientSecret": {"env": "TOKEN"}}}`))
	require.Equal(t, "machine", w.keySent(s))
	s.stop()
	w.awaitLines(log, "CONNECT login.test:443")
}

func TestPlainHTTPPassesTheUpstreamProxyAsItIs(t *testing.T) {
	w := newWorld(t)
	w.serveSquid(proxyPassword)
	w.behindProxy("http://me:made-up-p%40ss@192.0.2.1:3128")
	w.Origin.HandleFunc("/archive", func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Content-Encoding", "gzip")
		fmt.Fprintln(rw, r.Header.Get("Range"))
	})
	require.Equal(t, "bytes=100-199\nhello from 203.0.113.9\n", w.ok("--allow a.test,203.0.113.9:80", "curl -sSr 100-199 http://a.test/archive; curl -sS http://203.0.113.9/"))
	require.NotContains(t, w.sbxd("doctor").stdout, "cannot be reached")
	w.write("config/config.json", `{"upstreamProxy": "192.0.2.1:3999"}`)
	require.Contains(t, w.sbxd("doctor").stdout, "the upstream proxy cannot be reached")
}

func TestUpstreamProxyThatSpeaksTLS(t *testing.T) {
	w := newWorld(t)
	w.serveSquid(proxyPassword)
	ca, err := creds.NewCA("company")
	require.NoError(t, err)
	leaf, err := ca.Leaf("proxy.test")
	require.NoError(t, err)
	w.serveTCP(3129, func(conn *net.TCPConn) {
		var squid net.Conn
		if w.OnInternet(func() (err error) { squid, err = net.Dial("tcp", "192.0.2.1:3128"); return err }) == nil {
			secure := tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{*leaf}})
			go func() { io.Copy(squid, secure); squid.Close() }()
			io.Copy(secure, squid)
			secure.Close()
		}
	})
	w.behindProxy("https://me:made-up-p%40ss@proxy.test:3129")
	require.NoError(t, w.WriteHostFile("hosts", "192.0.2.1 proxy.test\n"))
	const script = "curl -fsS https://a.test/bytes/3000000 | wc -c; curl -sS http://a.test/"
	require.Contains(t, w.run("--allow a.test", script).stdout, "unknown authority")
	require.Zero(t, w.Origin.Contacts())
	w.write("ca.pem", w.read("ca.pem")+string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Certificate().Raw})))
	require.Equal(t, "3000000\nhello from a.test\n", w.ok("--allow a.test", script))
}

func TestUpstreamProxyRefusesOurPassword(t *testing.T) {
	w := newWorld(t)
	w.serveSquid(proxyPassword)
	w.behindProxy("http://me:made-up-wrong@192.0.2.1:3128")
	r := w.run("--audit ../audit.jsonl --allow a.test", "! curl -s https://a.test/; curl -sS http://a.test/")
	for _, text := range []string{r.stdout, r.stderr, w.read("audit.jsonl")} {
		require.Contains(t, text, "does not take ours (407)")
		require.NotContains(t, text, "made-up-wrong")
	}
	require.Zero(t, w.Origin.Contacts())
}

func TestWhatTheHostKnowsStillCountsBehindAProxy(t *testing.T) {
	w := newWorld(t)
	log := w.serveSquid("")
	w.write("config/config.json", `{"upstreamProxy": "192.0.2.1:3128", "noProxy": [".corp.test", "203.0.113.64/26"], "deny": ["203.0.113.13"]}`)
	w.DNS.Set("near.test", "60 A 203.0.113.70")
	w.DNS.Set("barred.test", "60 A 203.0.113.13")
	w.DNS.Set("private.test", "60 A 10.99.0.5")
	w.DNS.Set("six.test", "60 AAAA fd00:99::5")
	w.DNS.Set("db.corp.internal", "60 A 10.99.0.5")
	require.NotContains(t, w.run("--allow *.corp.internal,10.99.0.0/24", "getent ahosts db.corp.internal").stderr, "blocked")
	s := w.start("--allow **")
	require.Contains(t, s.Get("https://six.test/").Text, "private address")
	s.reaches("https://wiki.corp.test/")
	s.reaches("http://near.test/")
	require.Equal(t, []netip.Addr{lab.Shared4}, s.Lookup("far.test").Addrs)
	s.reaches("https://far.test/")
	require.Contains(t, s.Get("https://barred.test/").Text, "administrator")
	require.Contains(t, s.Get("https://private.test/").Text, "private address")
	require.Contains(t, s.Get("https://db.internal/").Text, "private address")
	w.awaitLines(log, "CONNECT far.test:443")
	require.Equal(t, "CONNECT far.test:443\n", log())
}

func TestUpstreamProxyWithAResolverThatNeverAnswers(t *testing.T) {
	w := newWorld(t)
	w.serveSquid("")
	w.behindProxy("192.0.2.1:3128")
	var silent net.PacketConn
	require.NoError(t, w.OnHost(func() (err error) { silent, err = net.ListenPacket("udp", "127.0.0.1:53"); return err }))
	defer silent.Close()
	require.Equal(t, "hello from a.test\n", w.ok("--allow a.test", "curl -sS https://a.test/"))
}

func TestTheAdministratorsResolver(t *testing.T) {
	w := newWorld(t)
	var own *lab.DNS
	require.NoError(t, w.OnHost(func() (err error) { own, err = lab.ServeDNS(netip.MustParseAddrPort("127.0.0.1:5353")); return err }))
	defer own.Close()
	own.Set("a.test", "60 A 203.0.113.77")
	w.write("config/config.json", `{"dns": ["127.0.0.1:5354", "127.0.0.1:5353"]}`)
	s := w.start("--on-deny refuse --allow a.test")
	require.Equal(t, "203.0.113.77:443", s.reaches("https://a.test/").Peer)
	require.Equal(t, dns.RcodeNameError, s.Lookup("b.test").Rcode)
	require.Zero(t, len(w.DNS.Questions())+own.Asked("b.test"))
}

func TestACompanyCAInTheHostsStore(t *testing.T) {
	w := newKeyWorld(t)
	w.Env = slices.DeleteFunc(w.Env, func(variable string) bool { return strings.HasPrefix(variable, "SSL_CERT_FILE=") })
	const flags, script = "--allow a.test --secret TOKEN@api.test", "for host in a api; do curl -s https://$host.test/ || echo untrusted; done"
	require.Regexp(t, "^untrusted\n# .*certificate is not valid", w.ok(flags, script))
	require.Empty(t, w.Origin.Requests(""))
	bundle := "ssl/certs/ca-certificates.crt"
	require.NoError(t, w.WriteHostFile(bundle, w.host("cat /etc/"+bundle+" "+w.CAFile())))
	require.Equal(t, "hello from a.test\nhello from api.test\n", w.ok(flags, script))
}
