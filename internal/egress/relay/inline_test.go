package relay

import (
	"bufio"
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/netip"
	"net/textproto"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/policy"
)

// switchable allows everything, or nothing.
type switchable struct {
	Router
	denies atomic.Bool
}

func (s *switchable) Again(string, netip.AddrPort, policy.Scheme) Route {
	return Route{Verdict: policy.Verdict{Allow: !s.denies.Load()}}
}

// origin is an HTTP/1.1 server, and a relay that trusts it.
type origin struct {
	*httptest.Server
	t      *testing.T
	router switchable
	relay  *Relay
	conns  atomic.Int32
}

// newOrigin has answer write each response.
func newOrigin(t *testing.T, answer func(conn net.Conn, path string)) *origin {
	o := &origin{t: t}
	o.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		o.conns.Add(1)
		for reader := bufio.NewReader(conn); err == nil; r, err = http.ReadRequest(reader) {
			answer(conn, r.URL.Path)
		}
	}))
	o.connect()
	return o
}

func (o *origin) connect() {
	o.t.Cleanup(o.Close)
	o.relay = Serve(Config{Router: &o.router}, nil)
	o.t.Cleanup(o.relay.pool.close)
	roots := x509.NewCertPool()
	roots.AddCert(o.Certificate())
	o.relay.pool.handshakes.config.RootCAs = roots
}

func (o *origin) get(ctx context.Context, path string) (*http.Response, error) {
	x := &exchange{route: Route{Addrs: []netip.AddrPort{netip.MustParseAddrPort(o.Listener.Addr().String())}}}
	request, err := http.NewRequestWithContext(context.WithValue(ctx, exchangeKey{}, x), http.MethodGet, o.URL+path, nil)
	require.NoError(o.t, err)
	return o.relay.pool.transportFor(request, x.route).RoundTrip(request)
}

func (o *origin) text(path string) string {
	response, err := o.get(o.t.Context(), path)
	require.NoError(o.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(o.t, err)
	return string(text)
}

func ok(body string) string {
	return fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
}

func TestAConnectionIsUsedAgainOnlyIfItIsSound(t *testing.T) {
	large := strings.Repeat(rand.Text(), 100_000)
	var dropped atomic.Bool
	o := newOrigin(t, func(conn net.Conn, path string) {
		switch {
		case path == "/large":
			fmt.Fprint(conn, ok(large))
		case path == "/twice":
			fmt.Fprint(conn, ok(path)+ok("unasked"))
		case path == "/drop" && !dropped.Swap(true), path == "/never":
			conn.Close()
		default:
			fmt.Fprint(conn, ok(path))
		}
		if path == "/close" {
			conn.Close()
		}
	})
	require.Equal(t, large, o.text("/large"))
	for _, step := range []struct {
		path  string
		conns int32
	}{{"/a", 1}, {"/twice", 1}, {"/b", 2}, {"/close", 2}, {"/c", 3}, {"/drop", 4}} {
		require.Equal(t, step.path, o.text(step.path))
		require.Equal(t, step.conns, o.conns.Load(), step.path)
	}
	_, err := o.get(t.Context(), "/never")
	require.Error(t, err)
	require.EqualValues(t, 5, o.conns.Load(), "a new connection gets no second try")
}

func TestAnUnfinishedResponseIsPassedOnAndCanBeCut(t *testing.T) {
	part := strings.Repeat("x", 5*recordSize+1)
	o := newOrigin(t, func(conn net.Conn, _ string) {
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n"+part)
	})
	for _, how := range []string{"close", "cancel", "deny"} {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		response, err := o.get(ctx, "/part")
		require.NoError(t, err)
		_, err = io.ReadFull(response.Body, make([]byte, len(part)))
		require.NoError(t, err)
		switch how {
		case "close":
			response.Body.Close()
		case "cancel":
			cancel()
		case "deny":
			o.router.denies.Store(true)
			o.relay.Recheck()
		}
		_, err = response.Body.Read(make([]byte, 1))
		require.True(t, err != nil && !errors.Is(err, io.EOF), how)
	}
	require.EqualValues(t, 3, o.conns.Load())
}

func TestInterimResponsesTrailersAndBadHeaders(t *testing.T) {
	o := newOrigin(t, func(conn net.Conn, path string) {
		fmt.Fprint(conn, map[string]string{
			"/hints":  "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nSum: 1\r\n\r\n",
			"/switch": "HTTP/1.1 101 Switching Protocols\r\n\r\n",
			"/long":   "HTTP/1.1 200 OK\r\nLong: " + strings.Repeat("x", maxResponseHeader),
		}[path])
	})
	var interim int
	response, err := o.get(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(status int, _ textproto.MIMEHeader) error { interim = status; return nil },
	}), "/hints")
	require.NoError(t, err)
	_, err = io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusEarlyHints, interim)
	require.Equal(t, "1", response.Trailer.Get("Sum"))

	_, err = o.get(t.Context(), "/switch")
	require.ErrorContains(t, err, "status 101")
	_, err = o.get(t.Context(), "/long")
	require.ErrorContains(t, err, "header is longer")
}

func TestAServerThatChoosesHTTP2GetsOneConnection(t *testing.T) {
	o := &origin{t: t, Server: httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Proto)
	}))}
	o.EnableHTTP2 = true
	o.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context { o.conns.Add(1); return ctx }
	o.StartTLS()
	o.connect()
	require.Equal(t, "HTTP/2.0HTTP/2.0", o.text("/")+o.text("/"))
	require.EqualValues(t, 1, o.conns.Load())

	clear(o.relay.pool.handshakes.http2)
	require.Equal(t, "HTTP/2.0", o.text("/"))
	require.Len(t, o.relay.pool.open(), 1, "a connection that was not needed is closed")
}

func TestExpiryClosesOldConnectionsAndForgetsTheirHosts(t *testing.T) {
	o := newOrigin(t, func(conn net.Conn, path string) { fmt.Fprint(conn, ok(path)) })
	o.text("/a")
	idle := &o.relay.pool.inline.idle
	idle.expire()
	require.Equal(t, 1, idle.count)
	conn := idle.hosts[o.Listener.Addr().String()][0]
	conn.used = conn.used.Add(-idleTimeout)
	idle.expire()
	require.Empty(t, idle.hosts)
	require.Zero(t, idle.count)
	require.NotContains(t, o.relay.pool.open(), conn.plain)
}
