// Package relay is the lane for connections that need userspace.
//
// The cgroup hooks steer them to a listener inside the sandbox. The relay reads how each one opens, asks its Router,
// and then splices it to the server, serves it as HTTP, or resets it. Servers are dialled from the host.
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
	"sync"
	"time"

	"sbxd/internal/audit"
	"sbxd/internal/policy"
)

// Client is who opened a connection, and where it asked to go.
type Client struct {
	Conn    uint64
	Process audit.Process
	Wanted  netip.AddrPort
}

// Route is the decision on a connection or on a request's host.
type Route struct {
	policy.Verdict
	Name      string
	ByAddress bool             // an address rule allows it, whatever the name
	Inspect   bool             // TLS must be opened
	Addrs     []netip.AddrPort // what may be dialled
	Err       error            // why there is nothing to dial, though it is allowed
}

// Router decides for the relay.
type Router interface {
	// Identify fails for a connection that was not steered here.
	Identify(net.Conn) (Client, bool)
	// Opaque decides on bytes that carry no name.
	Opaque(to netip.AddrPort) Route
	// ExpectsHTTP reports whether some name is to be served as plain HTTP there.
	ExpectsHTTP(to netip.AddrPort) bool
	// Named decides on a name from a TLS hello or a Host header.
	Named(ctx context.Context, to netip.AddrPort, name string, scheme policy.Scheme) Route
	// Request decides on the method and path of a request whose name is allowed.
	Request(policy.Request) policy.Verdict
}

// Keys adds credentials to requests.
type Keys interface {
	// RoundTrip sends a request that has been allowed, and returns the names of the credentials that went with it.
	RoundTrip(next http.RoundTripper, request *http.Request, as policy.Request) (*http.Response, string, error)
}

// Config is what a relay works with.
type Config struct {
	Sandbox     string // its name, for advice
	Router      Router
	Record      func(audit.Record)
	Explain     bool // answer a refused request with a 403, not a reset
	Certificate func(name string) (*tls.Certificate, error)
	Keys        Keys
}

const maxSessions = 10_000

// Relay serves one sandbox.
type Relay struct {
	Config
	listeners []*net.TCPListener
	web       *web
	running   sync.WaitGroup

	mu       sync.Mutex
	sessions map[*session]bool
	closed   bool
}

// Serve relays the connections that reach the listeners until Close, which closes them.
func Serve(config Config, listeners []*net.TCPListener) *Relay {
	r := &Relay{Config: config, listeners: listeners, sessions: map[*session]bool{}}
	r.web = newWeb(r)
	for _, listener := range listeners {
		r.running.Go(func() { r.accept(listener) })
	}
	return r
}

func (r *Relay) accept(listener *net.TCPListener) {
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(50 * time.Millisecond) // out of descriptors, until some connection ends
			continue
		}
		client, ok := r.Router.Identify(conn)
		if !ok {
			reset(conn)
			continue
		}
		s := newSession(r, conn, client)
		if !r.admit(s) {
			s.refuse(Route{Verdict: policy.Verdict{Reason: "too many open connections"}})
			s.finish()
			continue
		}
		r.running.Go(func() {
			s.serve()
			s.finish()
		})
	}
}

func (r *Relay) admit(s *session) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed || len(r.sessions) >= maxSessions {
		return false
	}
	r.sessions[s] = true
	return true
}

func (r *Relay) forget(s *session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.sessions, s)
}

func (r *Relay) open() []*session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.sessions))
}

// Conn is an open connection.
type Conn struct {
	Client
	Name      string
	Uploading bool // the client's bytes may not all have been passed on
}

// Conns lists the open connections.
func (r *Relay) Conns() []Conn {
	var conns []Conn
	for _, s := range r.open() {
		route, _ := s.current()
		conns = append(conns, Conn{s.client, route.Name, !s.uploaded.Load()})
	}
	return conns
}

// Recheck cuts the connections that the Router no longer allows.
func (r *Relay) Recheck() {
	for _, s := range r.open() {
		s.recheck()
	}
}

// Close cuts every connection, and returns once all are on record.
func (r *Relay) Close() error {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	for _, listener := range r.listeners {
		listener.Close()
	}
	for _, s := range r.open() {
		s.cut()
	}
	r.running.Wait()
	return r.web.close()
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // it fails only if the connection is closed already
	conn.Close()
}

// dial connects to the first of the route's addresses that answers.
func dial(ctx context.Context, route Route) (*net.TCPConn, error) {
	const patience = 30 * time.Second
	err := route.Err
	for _, addr := range route.Addrs {
		dialer := net.Dialer{Timeout: max(patience/time.Duration(len(route.Addrs)), 2*time.Second)}
		conn, dialErr := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, addr)
		if dialErr == nil {
			return conn, nil
		}
		if err == nil {
			err = dialErr
		}
	}
	if err == nil {
		err = errors.New("the name has no address")
	}
	return nil, err
}
