//go:build network

package tests

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/audit"
	"sbxd/internal/lab/probe"
)

// rotatingLogin takes each refresh token once, and revokes the login if it sees one again.
type rotatingLogin struct {
	mu      sync.Mutex
	issued  int
	expired bool // the latest access token
	revoked bool
}

func (l *rotatingLogin) token(rw http.ResponseWriter, r *http.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	rw.Header().Set("Content-Type", "application/json")
	if l.revoked = l.revoked || r.PostFormValue("refresh_token") != fmt.Sprint("refresh-", l.issued); l.revoked {
		rw.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(rw, `{"error": "invalid_grant"}`)
		return
	}
	l.issued, l.expired = l.issued+1, false
	fmt.Fprintf(rw, `{"access_token": "access-%d", "refresh_token": "refresh-%[1]d", "expires_in": 3600}`, l.issued)
}

func (l *rotatingLogin) api(rw http.ResponseWriter, r *http.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.expired || l.revoked || r.Header.Get("X-Key") != fmt.Sprint("access-", l.issued) {
		rw.WriteHeader(http.StatusUnauthorized)
	}
	fmt.Fprint(rw, l.issued)
}

func TestEightSandboxesShareARotatingRefreshToken(t *testing.T) {
	const sandboxes = 8
	w := newWorld(t)
	var login rotatingLogin
	w.Origin.HandleFunc("POST login.test/token", login.token)
	w.Origin.HandleFunc("api.test/", login.api)
	// When all have used the first access token, it expires, and all go on at once.
	arrived, together := 0, make(chan struct{})
	w.Origin.HandleFunc("api.test/wait", func(_ http.ResponseWriter, r *http.Request) {
		login.mu.Lock()
		if arrived++; arrived == sandboxes {
			login.expired = true
			close(together)
		}
		login.mu.Unlock()
		select {
		case <-together:
		case <-r.Context().Done():
		}
	})
	w.write("home/refresh", "refresh-0\n")
	w.asUser(1_234_567)
	grant := `{"oauth2": {"tokenUrl": "https://login.test/token", "clientId": "app", "refreshToken": %s}}`
	flags := w.from(fmt.Sprintf(grant, `{"file": "~/refresh"}`))
	results := make([]result, sandboxes)
	var all sync.WaitGroup
	for i := range results {
		all.Go(func() {
			results[i] = w.run(flags, `curl -fsS -m 100 https://api.test/ https://api.test/wait https://api.test/`)
		})
	}
	all.Wait()
	for _, r := range results {
		require.Zero(t, r.status, r.stderr)
		require.Equal(t, "12", r.stdout)
	}
	require.Len(t, w.Origin.Requests("login.test"), 2)
	require.Equal(t, "refresh-2\n", w.read("home/refresh"))

	// A token that cannot be written is kept until it can.
	w.host("mkdir ../home/locked; mv ../home/refresh ../home/locked; chmod 755 ../home/locked")
	flags = w.from(fmt.Sprintf(grant, `{"file": "~/locked/refresh"}`))
	w.fails(125, "the new one cannot be written to ~/locked/refresh", flags, "true")
	w.host("chown pat ../home/locked")
	require.Equal(t, "3", w.ok(flags, "curl -fsS https://api.test/"))
	require.Equal(t, "refresh-3\n", w.read("home/locked/refresh"))

	w.Env = append(w.Env, "REFRESH=refresh-3")
	flags = w.from(fmt.Sprintf(grant, `{"env": "REFRESH"}`))
	require.Contains(t, w.run(flags, "true").stderr, "the new one cannot be written to the variable REFRESH")
	require.Equal(t, "4", w.ok(flags, "curl -fsS https://api.test/"))
}

func TestAKeyInThePathAndPlaceholdersThatLeave(t *testing.T) {
	w := newKeyWorld(t)
	w.Origin.HandleFunc("bot.test/", func(rw http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/old") {
			http.Redirect(rw, r, "new", http.StatusFound)
			return
		}
		fmt.Fprintln(rw, r.URL.Path)
	})
	flags := "--allow other.test" + w.injecting(`{"on": "bot.test", "path": "/bot{secret}/"}, {"on": "s3.test"}`)
	r := w.run(flags, `curl -fsSL https://bot.test/bot$TOKEN/old; curl -fsS --http1.1 https://bot.test/bot$TOKEN/send
		for again in 1 2; do
			curl -fsS -o /dev/null https://bot.test/file/bot$TOKEN/photo
			curl -fsS -o /dev/null -u "me:$TOKEN" http://other.test/
			curl -fsS -o /dev/null --aws-sigv4 aws:amz:eu-west-1:s3 -u "$TOKEN:$TOKEN" https://s3.test/
		done`)
	require.Zero(t, r.status, r.stderr)
	stars := strings.Repeat("*", len(realKey))
	require.Equal(t, "/bot"+stars+"/new\n/bot"+stars+"/send\n", r.stdout)
	for i, path := range []string{"/old", "/new", "/send"} {
		require.Equal(t, "/bot"+realKey+path, w.Origin.Requests("bot.test")[i].URI)
	}
	require.NotContains(t, w.last("bot.test").URI, realKey)
	for _, notice := range []string{
		"went to bot.test unreplaced, in the path", "went to other.test unreplaced, in the header Authorization",
		"s3.test is signed with the placeholder of key",
	} {
		require.Equal(t, 1, strings.Count(r.stderr, notice), r.stderr)
	}

	w.Origin.HandleFunc("bot.test/{bot}/garbage", func(rw http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(rw).Hijack()
		fmt.Fprintln(conn, r.URL.Path)
		conn.Close()
	})
	s := w.start(w.injecting(`{"on": "bot.test,bot.test:9443", "path": "/bot{secret}/"}`))
	start := strings.TrimSuffix(strings.TrimPrefix(w.last("bot.test").URI, "/file"), "photo")
	s.reaches("https://bot.test" + start + "send")
	require.Contains(t, s.Do(probe.Step{Op: probe.Get, Target: "https://bot.test:9443" + start + "garbage"}).Text, "/bot"+stars)
	records, notices := s.stop()
	sent := only(records, audit.HTTP, "bot.test")[0]
	require.Equal(t, []string{start + "send", "key"}, []string{sent.Path, sent.Credential})
	require.NotContains(t, r.stderr+notices+w.read(s.Name+".jsonl"), realKey)
}

func TestACompressedObjectKeepsItsChecksum(t *testing.T) {
	w := newKeyWorld(t)
	const size = 1 << 20
	serve := func(path string, length int, ending string) [sha256.Size]byte {
		var object bytes.Buffer
		compressor := gzip.NewWriter(&object)
		io.CopyN(compressor, rand.NewChaCha8([32]byte{}), int64(length))
		io.WriteString(compressor, ending)
		compressor.Close()
		w.Origin.HandleFunc("api.test"+path, func(rw http.ResponseWriter, _ *http.Request) {
			rw.Header().Set("Content-Encoding", "gzip")
			rw.Header().Set("Cache-Control", "no-transform")
			rw.Write(object.Bytes())
		})
		return sha256.Sum256(object.Bytes())
	}
	sum := serve("/clean", size, "")
	serve("/large", size, realKey)
	serve("/small", 0, realKey)
	r := w.run("--secret TOKEN@api.test", `for version in --http1.1 --http2; do
			curl -fsS $version https://api.test/clean | sha256sum
			curl -fs $version -o /tmp/cut https://api.test/large || echo cut
			test -s /tmp/cut && ! gzip -dc </tmp/cut 2>/dev/null | grep -aq real- && echo clean
		done; curl -sS https://api.test/small`)
	require.Equal(t, strings.Repeat(fmt.Sprintf("%x  -\ncut\nclean\n", sum), 2)+"# sbxd could not complete the request to "+
		"api.test: the response holds a key, and is compressed in a form that must not be changed\n", r.stdout, r.stderr)
	require.Equal(t, 1, strings.Count(r.stderr, "a response from api.test was cut"), r.stderr)
}
