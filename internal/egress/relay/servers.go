package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"sbxd/internal/egress/upstream"
	"sbxd/internal/policy"
)

// stream is a connection whose directions end apart.
type stream interface {
	net.Conn
	CloseWrite() error
}

// dial connects to the first of the route's addresses that answers, and returns which.
func (r *Relay) dial(ctx context.Context, route Route) (stream, netip.AddrPort, error) {
	if route.Proxied {
		conn, err := r.Proxy.Dial(ctx, route.target())
		if err != nil {
			r.noticeProxy(ctx, err)
			return nil, netip.AddrPort{}, err
		}
		return conn.(stream), route.Addrs[0], nil
	}
	const timeout = 30 * time.Second
	err := route.Err
	for _, addr := range route.Addrs {
		dialer := net.Dialer{Timeout: max(timeout/time.Duration(len(route.Addrs)), 2*time.Second), Control: r.Control}
		conn, dialErr := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, addr)
		if dialErr == nil {
			return conn, addr, nil
		}
		if err == nil {
			err = dialErr
		}
	}
	if err == nil {
		err = errors.New("the name has no address")
	}
	return nil, netip.AddrPort{}, err
}

// target is the host and port that a proxy is asked for.
func (r Route) target() string {
	if r.ByAddress {
		return r.Addrs[0].String()
	}
	return net.JoinHostPort(r.Name, strconv.Itoa(int(r.Addrs[0].Port())))
}

func (r Route) leadsWhere(other Route) bool {
	return slices.Equal(r.Addrs, other.Addrs) && r.Proxied == other.Proxied && (!r.Proxied || r.target() == other.target())
}

// noticeProxy tells the user what the client cannot: all it sees of a refused tunnel is a reset.
func (r *Relay) noticeProxy(ctx context.Context, err error) {
	if _, ok := errors.AsType[*upstream.Error](err); ok && ctx.Err() == nil {
		r.noticeOnce(err.Error())
	}
}

// pool keeps the connections that requests are sent on. They outlive the clients that caused them,
// and serve a name whichever of its addresses a later client chose, so they are decided on in their own right.
type pool struct {
	relay      *Relay
	usual      *http.Transport
	http1      *http.Transport // for upgrades, which HTTP/2 does not have
	inline     *inlineClient
	handshakes *handshakes

	mu    sync.Mutex
	conns map[*pooledConn]bool
}

type pooledConn struct {
	net.Conn
	pool   *pool
	route  Route
	peer   netip.AddrPort
	scheme policy.Scheme
}

type exchangeKey struct{}

const (
	idleTimeout       = 90 * time.Second
	maxIdle           = 512
	maxIdlePerHost    = 128
	maxResponseHeader = 10 << 20
)

func newPool(r *Relay) *pool {
	p := &pool{relay: r, conns: map[*pooledConn]bool{}}
	p.usual, p.http1 = p.newTransport(true), p.newTransport(false)
	p.inline, p.handshakes = &inlineClient{pool: p}, newHandshakes(p)
	p.usual.DialTLSContext = p.handshakes.dial
	return p
}

func (p *pool) newTransport(http2 bool) *http.Transport {
	return &http.Transport{
		DialContext:            p.dial,
		TLSClientConfig:        &tls.Config{ClientSessionCache: tls.NewLRUClientSessionCache(0)},
		ForceAttemptHTTP2:      http2,
		DisableCompression:     true,
		TLSHandshakeTimeout:    handshakeTimeout,
		ExpectContinueTimeout:  time.Second,
		IdleConnTimeout:        idleTimeout,
		MaxIdleConns:           maxIdle,
		MaxIdleConnsPerHost:    maxIdlePerHost,
		MaxResponseHeaderBytes: maxResponseHeader,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: time.Minute}, // finds connections that died in a sleep
	}
}

func (p *pool) transportFor(request *http.Request, route Route) http.RoundTripper {
	switch {
	case request.Header.Get("Upgrade") != "":
		return p.http1
	case route.Proxied && request.URL.Scheme == string(policy.HTTP):
		return p.relay.Proxy
	case isSimple(request, route):
		return p.inline
	}
	return p.usual
}

func (p *pool) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := p.connect(ctx)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (p *pool) connect(ctx context.Context) (*pooledConn, error) {
	x := ctx.Value(exchangeKey{}).(*exchange)
	conn, peer, err := p.relay.dial(ctx, x.route)
	if err != nil {
		return nil, err
	}
	if direct, ok := conn.(*net.TCPConn); ok {
		conn = newSocket(direct)
	}
	c := &pooledConn{conn, p, x.route, peer, x.request.Service.Scheme}
	p.mu.Lock()
	p.conns[c] = true
	p.mu.Unlock()
	c.recheck() // the rules may have changed during the dial
	return c, nil
}

func (p *pool) open() []*pooledConn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.conns))
}

func (p *pool) close() {
	p.relay.Proxy.CloseIdleConnections()
	for _, c := range p.open() {
		c.Close()
	}
}

func (c *pooledConn) recheck() {
	if !c.pool.relay.Router.Again(c.route.Name, c.peer, c.scheme).Allow {
		c.Close()
	}
}

// silent is not for a connection through a proxy.
func (c *pooledConn) silent() bool { return c.Conn.(*socket).silent() }

// CloseWrite passes on the end of an upgraded stream.
func (c *pooledConn) CloseWrite() error { return c.Conn.(stream).CloseWrite() }

func (c *pooledConn) Close() error {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	delete(c.pool.conns, c)
	return c.Conn.Close()
}
