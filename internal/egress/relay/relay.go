// Package relay is the lane for connections that need userspace.
//
// The cgroup hooks steer them to a listener inside the sandbox. The relay reads how each one opens, asks its Router,
// and then splices it to the server, serves it as HTTP, or resets it. Servers are dialled from the host, or through its
// upstream proxy (servers.go). A refusal may first wait for the user (ask.go).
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
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/audit"
	"sbxd/internal/egress/upstream"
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
	Proxied   bool             // the upstream proxy is asked for the name, or for the first address if that is what is allowed
	Err       error            `cbor:"-"` // why there is nothing to dial, though it is allowed
}

// Router decides for the relay.
type Router interface {
	// Identify fails for a connection that was not steered here.
	Identify(net.Conn) (Client, bool)
	// HungUp reports whether the client has closed its socket, which reads the same as the end of its sending.
	HungUp(net.Conn) (bool, error)
	// Opaque decides on bytes that carry no name.
	Opaque(ctx context.Context, to netip.AddrPort) Route
	// Expects reports whether some name is to be served there as HTTP or as HTTPS.
	Expects(to netip.AddrPort, scheme policy.Scheme) bool
	// Named decides on a name from a TLS hello or a Host header.
	Named(ctx context.Context, to netip.AddrPort, name string, scheme policy.Scheme) Route
	// Again decides anew, with no lookup, on a connection that was allowed under name and leads to peer.
	Again(name string, peer netip.AddrPort, scheme policy.Scheme) Route
	// Request decides on the method and path of a request whose name is allowed.
	Request(policy.Request) policy.Verdict
}

// Keys adds credentials to requests.
type Keys interface {
	// RoundTrip sends a request that has been allowed, and returns the names of the credentials that went with it.
	RoundTrip(next http.RoundTripper, request *http.Request, as policy.Request) (*http.Response, string, error)
	// RoundTripByAddress sends a request that only an address rule allows, and so gets no key.
	RoundTripByAddress(next http.RoundTripper, request *http.Request, as policy.Request) (*http.Response, error)
}

// Config is what a relay works with.
type Config struct {
	Sandbox     string // its name, for advice
	Router      Router
	Record      func(audit.Record)
	Begin       func(audit.Record) (end func()) // brackets the forwarding of a request; end follows its record
	Explain     bool                            // answer a refused request with a 403, not a reset
	RulesAt     string                          // where rules are added, unless that is with `sbxd allow`
	Notes       string                          // the file in the sandbox that lists what is allowed; may be empty
	Ask         bool                            // first hold it, in case the user allows it
	Notice      func(string)
	Proxy       *upstream.Proxy
	Control     upstream.Control // for connections to servers; may be nil
	Certificate func(name string) (*tls.Certificate, error)
	Keys        Keys
}

// These bound the memory that a workload can make us spend.
const (
	maxSessions = 1 << 14
	maxOpening  = 1 << 10 // sessions that wait for the rest of a hello
	maxStreams  = 1 << 11 // HTTP/2 requests under way, of which one session may have hundreds
	maxHeader   = 64 << 10
)

// sessionLimit leaves descriptors for all else that the process does, such as hearing of a new deny rule.
func sessionLimit() int {
	var files unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) != nil {
		return maxSessions
	}
	const others, each = 8192, 4 // two sockets, and a pipe while one of them is slow
	return int(min((files.Cur-min(others, files.Cur/2))/each, maxSessions))
}

// Relay serves one sandbox.
type Relay struct {
	Config
	listeners []*net.TCPListener
	web       *web
	pool      *pool
	most      int // sessions
	opening   chan struct{}
	streams   atomic.Int32
	accepting atomic.Int32 // connections that have been accepted, and are no session yet
	admitting sync.RWMutex // held from before a connection is accepted until it has a session
	questions questions
	changes   atomic.Uint64 // counts the calls of Recheck
	running   sync.WaitGroup

	mu       sync.Mutex
	sessions map[*session]bool
	closed   bool
}

// Serve relays the connections that reach the listeners until Close, which closes them.
func Serve(config Config, listeners []*net.TCPListener) *Relay {
	r := &Relay{Config: config, listeners: listeners, sessions: map[*session]bool{}, most: sessionLimit(), opening: make(chan struct{}, maxOpening)}
	r.questions = questions{held: map[*audit.Record]bool{}, changed: make(chan struct{}), noticed: map[string]bool{}}
	r.web, r.pool = newWeb(r), newPool(r)
	for _, listener := range listeners {
		r.running.Go(func() { r.accept(listener) })
	}
	return r
}

func (r *Relay) accept(listener *net.TCPListener) {
	for {
		err := r.acceptOne(listener)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(50 * time.Millisecond) // out of descriptors, until some connection ends
		}
	}
}

func (r *Relay) acceptOne(listener *net.TCPListener) error {
	r.admitting.RLock()
	defer r.admitting.RUnlock()
	conn, err := listener.AcceptTCP()
	if err == nil {
		r.accepting.Add(1)
		r.start(conn)
		r.accepting.Add(-1)
	}
	return err
}

func (r *Relay) start(conn *net.TCPConn) {
	client, ok := r.Router.Identify(conn)
	if !ok {
		reset(conn)
		return
	}
	s := newSession(r, conn, client)
	if !r.add(s) {
		s.refuse(Route{Verdict: policy.Verdict{Reason: "too many open connections"}})
		s.finish()
		return
	}
	r.running.Go(func() {
		s.serve()
		s.finish()
	})
}

func (r *Relay) add(s *session) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed || len(r.sessions) >= r.most {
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

// Conns returns a record of each allowed connection that is open, with its traffic so far.
func (r *Relay) Conns() []audit.Record {
	var conns []audit.Record
	for _, s := range r.open() {
		if route := s.current(); route.Allow {
			record := s.record(audit.Open, route)
			record.Time.Time, record.Traffic = s.started, s.traffic()
			conns = append(conns, record)
		}
	}
	return conns
}

// Use is a name and an address that a connection depends on.
type Use struct {
	Name string
	Addr netip.Addr
}

// InUse lists what the open connections depend on, each once.
func (r *Relay) InUse() []Use {
	uses := map[Use]bool{}
	for _, s := range r.open() {
		uses[Use{s.current().Name, s.peer.Load().Addr()}] = true
	}
	for _, c := range r.pool.open() {
		uses[Use{c.route.Name, c.peer.Addr()}] = true
	}
	return slices.Collect(maps.Keys(uses))
}

// Uploading reports whether some client's bytes may not all have been passed on.
func (r *Relay) Uploading() bool {
	return r.accepting.Load() > 0 || slices.ContainsFunc(r.open(), func(s *session) bool { return !s.uploaded.Load() && s.held.Load() == 0 })
}

// Recheck cuts the connections and requests that the Router no longer allows, and has those that are held decided again.
func (r *Relay) Recheck() {
	r.changes.Add(1)
	for _, s := range r.open() {
		s.recheck()
	}
	for _, c := range r.pool.open() {
		c.recheck()
	}
	r.questions.wake()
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
	defer r.pool.close()
	return r.web.close()
}

func reset(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	_ = conn.(*net.TCPConn).SetLinger(0) // it fails only if the connection is closed already
	conn.Close()
}
