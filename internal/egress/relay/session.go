package relay

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"sbxd/internal/audit"
	"sbxd/internal/policy"
	"sbxd/internal/sys/lazy"
	"sbxd/sni"
)

// session is one connection from the sandbox.
type session struct {
	relay   *Relay
	conn    *net.TCPConn
	client  Client
	started time.Time
	ctx     context.Context
	cut     context.CancelFunc // resets the connection

	bytesOut, bytesIn atomic.Uint64
	uploaded, asked   atomic.Bool
	held              atomic.Int32 // how many of its questions wait
	peer              atomic.Pointer[netip.AddrPort]

	mu        sync.Mutex
	route     Route
	scheme    policy.Scheme
	opened    bool
	failure   error
	exchanges map[*exchange]bool // the requests being forwarded
}

func newSession(r *Relay, conn *net.TCPConn, client Client) *session {
	s := &session{relay: r, conn: conn, client: client, started: time.Now(), exchanges: map[*exchange]bool{}}
	s.reached(client.Wanted)
	s.ctx, s.cut = context.WithCancel(context.Background())
	context.AfterFunc(s.ctx, func() { reset(conn) })
	return s
}

var requestLine = lazy.Regexp(`^[A-Z]+ (/|\*|https?://)`)

func (s *session) serve() {
	router, to := s.relay.Router, s.client.Wanted
	decideOpaque := func() Route { return router.Opaque(s.ctx, to) }
	opaque := decideOpaque()
	if !opaque.Allow && !s.expectsName() {
		// The client may be waiting for the server to speak, so nothing is read.
		s.askOnce(func() Route {
			if opaque = decideOpaque(); s.expectsName() {
				return Route{}
			}
			return opaque
		})
		if !opaque.Allow && !s.expectsName() {
			s.refuse(opaque)
			return
		}
	}
	if opaque.ByAddress && opaque.Proxied && to.Port() == policy.WebPlain.Port { // most proxies give no tunnel there
		if first, _, _ := s.readOpening(true); requestLine().Match(first) {
			s.relay.web.serve(s.replay(first), nil)
		} else {
			s.decide(opaque, policy.TCP)
			s.spliceTo(opaque, first)
		}
		return
	}
	var server *splice
	if opaque.Allow {
		// The server may be the one to speak first, so it is dialled before the client's first bytes are known.
		s.decide(opaque, policy.TCP)
		if server = s.startSplice(opaque); server == nil {
			return
		}
		defer server.abandon()
		s.recheck()
	}

	first, name, err := s.readOpening(opaque.Allow)
	switch {
	case err == nil:
		s.serveTLS(first, name, server)
	case len(first) == 0 && server == nil:
		s.refuse(Route{Verdict: policy.Verdict{Reason: audit.NothingSent}})
	case errors.Is(err, sni.ErrNotTLS) && router.Expects(to, policy.HTTP) && (server == nil || requestLine().Match(first)):
		server.abandon()
		s.relay.web.serve(s.replay(first), nil)
	case server != nil && (opaque.ByAddress || errors.Is(err, sni.ErrNotTLS) || len(first) < 2 && !unfinished(err)):
		server.finish(first)
	case server == nil && opaque.Name == "": // a bare address, which only a rule for it can open
		if opaque = s.askOnce(decideOpaque); opaque.ByAddress {
			s.decide(opaque, policy.TCP)
			s.spliceTo(opaque, first)
		} else {
			s.refuse(Route{Verdict: policy.Verdict{Reason: cmp.Or(opaque.Reason, helloReason(err)), Remedy: opaque.Remedy, Rule: opaque.Rule}})
		}
	default:
		s.refuse(Route{Verdict: policy.Verdict{Reason: helloReason(err)}})
	}
}

// expectsName reports whether the client should open with a hello or a request.
func (s *session) expectsName() bool {
	router, to := s.relay.Router, s.client.Wanted
	return to.Port() == policy.WebTLS.Port || to.Port() == policy.WebPlain.Port || router.Expects(to, policy.HTTPS) || router.Expects(to, policy.HTTP)
}

func (s *session) spliceTo(route Route, first []byte) {
	if server := s.startSplice(route); server != nil {
		defer server.abandon()
		server.finish(first)
	}
}

func (s *session) serveTLS(hello []byte, name string, server *splice) {
	route := s.askOnce(func() Route { return s.relay.Router.Named(s.ctx, s.client.Wanted, name, policy.HTTPS) })
	was := s.current()
	s.decide(route, policy.HTTPS)
	_, validName := policy.WireName(name)
	switch {
	case route.Allow && !route.Inspect && server != nil && route.leadsWhere(was):
		server.finish(hello)
	case route.Allow && !route.Inspect:
		server.abandon() // it was dialled for another name, which a proxy or a synthetic address may lead elsewhere
		s.spliceTo(route, hello)
	case route.Allow || s.relay.Explain && validName && server == nil:
		server.abandon()
		s.relay.web.serveTLS(s.replay(hello), route)
	default:
		s.refuse(route)
	}
}

// decide notes the latest decision on the connection, and puts its opening on record.
func (s *session) decide(route Route, scheme policy.Scheme) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.route, s.scheme = route, scheme
	if route.Allow && !s.opened {
		s.opened = true
		s.relay.Record(s.record(audit.Open, route))
	}
}

func (s *session) current() Route {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.route
}

func (s *session) refuse(route Route) {
	s.decide(route, "")
	reset(s.conn)
}

func (s *session) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = err
}

// reached notes the address that was dialled, which differs from the one wanted if that was a synthetic address.
func (s *session) reached(peer netip.AddrPort) { s.peer.Store(&peer) }

func (s *session) recheck() {
	s.mu.Lock()
	was, scheme, exchanges := s.route, s.scheme, slices.Collect(maps.Keys(s.exchanges))
	s.mu.Unlock()
	if !was.Allow {
		return
	}
	now := s.relay.Router.Again(was.Name, *s.peer.Load(), scheme)
	if now.Allow && now.Inspect && !was.Inspect && scheme != policy.HTTP {
		now.Verdict = policy.Verdict{Reason: MustInspect}
	}
	if !now.Allow {
		now.Name = was.Name
		s.decide(now, scheme)
		s.cut()
	}
	for _, x := range exchanges {
		x.recheck()
	}
}

// NotHTTP is the reason for refusing a connection that was to carry requests, and had none.
const NotHTTP policy.Reason = "no valid HTTP request"

// MustInspect is the reason for cutting a connection that passed unread when a rule about its requests came.
const MustInspect policy.Reason = "its requests must now be inspected"

func (s *session) traffic() *audit.Traffic {
	return &audit.Traffic{BytesOut: s.bytesOut.Load(), BytesIn: s.bytesIn.Load(), DurationMS: time.Since(s.started).Milliseconds()}
}

func (s *session) record(kind audit.Kind, route Route) audit.Record {
	return audit.Record{
		Kind: kind, Conn: s.client.Conn, Process: s.client.Process, Lane: audit.Relay,
		Name: route.Name, Addr: s.client.Wanted.Addr(), Port: s.client.Wanted.Port(),
	}.WithVerdict(route.Verdict)
}

func (s *session) finish() {
	s.conn.Close()
	s.cut()
	s.mu.Lock()
	route := s.route
	if !route.Allow && route.Reason == "" {
		route.Reason = NotHTTP
	}
	record := s.record(audit.Connect, route)
	if s.failure != nil {
		record.Error = s.failure.Error()
	}
	if s.opened {
		record.Traffic = s.traffic()
	}
	s.mu.Unlock()
	s.relay.Record(record)
	s.relay.forget(s)
}
