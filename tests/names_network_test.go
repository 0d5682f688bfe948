//go:build network

package tests

import (
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestServiceRecordsUnderAnAllowedName(t *testing.T) {
	need(t, "dig")
	w := newWorld(t)
	for _, name := range []string{"_mongodb._tcp.db.test", "_secret._tcp.db.test", "_mongodb._tcp.closed.test", "_ldap._tcp.db.test"} {
		w.DNS.Set(name, "60 SRV 0 0 3306 shard.test.", `60 TXT "text"`)
	}
	w.DNS.Set("_http._tcp.mirror.test")
	ann, _ := w.team()
	r := w.finish(ann.command(`sbxd run --allow db.test:5432,mirror.test sh -c \
		'dig +short SRV _mongodb._tcp.db.test; dig +short SRV _http._tcp.mirror.test; dig +short SRV _https._tcp.mirror.test'`))
	require.Equal(t, result{stdout: "0 0 3306 shard.test.\n"}, r)

	ann.does("sbxd run -d --name box --allow db.test:5432 --deny _ldap._tcp.db.test")
	require.Empty(t, ann.does(`sbxd exec box dig +short _secret._tcp.db.test SRV _mongodb._tcp.closed.test SRV \
		_ldap._tcp.db.test SRV _mongodb._tcp.db.test TXT`))
	require.Zero(t, w.DNS.Asked("_secret._tcp.db.test")+w.DNS.Asked("_mongodb._tcp.closed.test")+w.DNS.Asked("_ldap._tcp.db.test"))
	require.Equal(t, 1, w.DNS.Asked("_mongodb._tcp.db.test"))

	const target = `sbxd exec box bash -ec 'dig +short SRV _mongodb._tcp.db.test >/dev/null; head -1 </dev/tcp/shard.test/3306'`
	ann.cannot(target, "shard.test")
	require.Zero(t, w.Origin.Contacts())
	require.Equal(t, "220 lab\n", ann.does("sbxd allow box shard.test:3306; "+target))
}

func TestTheNoticeForSSHToAWebPort(t *testing.T) {
	need(t, "ssh")
	w := newWorld(t)
	w.DNS.Set("kernel.test", "60 A 203.0.113.20")
	w.DNS.Set("relay.test", "60 AAAA 2001:db8::20")
	ann, _ := w.team()
	const ssh = "ssh -F none -o BatchMode=yes -o ConnectTimeout=30 "
	r := w.finish(ann.command("sbxd run --name box --allow kernel.test,relay.test sh -c '" +
		ssh + "-p 443 kernel.test; " + ssh + "-p 443 relay.test; " + ssh + "-p 80 kernel.test; " + ssh + "-p 443 closed.test'"))
	for _, target := range []string{"kernel.test:443", "relay.test:443", "kernel.test:80", "closed.test:443"} {
		require.Regexp(t, `blocked ssh → `+target+` \(.*\)\. To allow: sbxd allow box tcp://`+target+"\n", r.stderr)
	}
	require.False(t, w.Origin.Saw("SSH-2.0"))

	r = w.finish(ann.command("sbxd run --allow kernel.test,tcp://kernel.test:443 " + ssh + "-p 443 kernel.test"))
	require.NotContains(t, r.stderr, "blocked")
	require.True(t, w.Origin.Saw("SSH-2.0"))
}

func TestDockersNameForTheHost(t *testing.T) {
	w := newWorld(t)
	var listener net.Listener
	require.NoError(t, w.OnHost(func() (err error) { listener, err = net.Listen("tcp", "127.0.0.1:11434"); return err }))
	defer listener.Close()
	go http.Serve(listener, http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) { io.WriteString(rw, "model\n") }))
	ann, _ := w.team()
	const fetch = " curl -fsS http://host.docker.internal:11434/"

	require.Equal(t, result{stdout: "model\nmodel\n"},
		w.finish(ann.command("sbxd run --allow host.sbxd.internal:11434"+fetch+" http://host.containers.internal:11434/")))
	ann.cannot("sbxd run --name box"+fetch, `To allow: sbxd allow box host\.sbxd\.internal:11434\n`)
	ann.cannot("sbxd run --allow '**'"+fetch, `host\.sbxd\.internal:11434\n`)
	ann.cannot("sbxd run --allow host.sbxd.internal:80"+fetch, `host\.sbxd\.internal:11434\n`)
	ann.cannot("sbxd run --allow host.sbxd.internal:11434 --deny host.docker.internal"+fetch, "denied by rule")
	ann.cannot("sbxd run --allow host.docker.internal:11434"+fetch,
		`the rule host\.docker\.internal:11434 does not open the host's loopback; for that, allow host\.sbxd\.internal:11434`)

	// Where sbxd itself runs in a container, the name has an address of its own.
	w.DNS.Set("host.docker.internal", "60 A 203.0.113.10")
	require.Equal(t, "hello from host.docker.internal\n", ann.does("sbxd run --allow host.docker.internal curl -fsS http://host.docker.internal/"))
}

func TestAllowAndAuditSayWhatStillFails(t *testing.T) {
	w := newWorld(t)
	w.DNS.Set("missing.test")
	ann, _ := w.team()
	ann.does("sbxd run -d --name box --allow missing.test,unanswered.test --deny '*.corp.test,a.test'")

	r := w.finish(ann.command("sbxd allow box db.corp.test a.test b.test"))
	require.Equal(t, result{stderr: "sbxd: db.corp.test is still refused (denied by rule *.corp.test); " +
		"a deny rule wins until you allow its exact text\n"}, r)
	ann.cannot("sbxd exec box curl -fsS https://db.corp.test/", "403")
	require.Equal(t, result{}, w.finish(ann.command("sbxd allow box '*.corp.test'")))
	ann.does("sbxd exec box curl -fsS https://db.corp.test/ https://a.test/")

	ann.cannot("sbxd exec box curl -fsS https://missing.test/", "resolve")
	require.NoError(t, w.WriteHostFile("resolv.conf", "nameserver 127.0.0.1\n"))
	ann.cannot("sbxd exec box curl -fsS https://unanswered.test/", "resolve")
	table := ann.does("sbxd stop box; sbxd audit box")
	require.Regexp(t, `(?m)^missing\.test .* lookup failed: no such name$`, table)
	require.Regexp(t, `(?m)^unanswered\.test .* lookup failed: the host's resolver 127\.0\.0\.1: read: connection refused$`, table)
	require.Regexp(t, `(?m)^a\.test .* a\.test$`, table)
	require.Regexp(t, `missing\.test A .*no such name`, ann.does("sbxd audit box -f"))
}
