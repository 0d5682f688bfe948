package relay

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"sbxd/internal/audit"
	"sbxd/internal/policy"
	"sbxd/sni"
)

// openingTimeout bounds the wait for a hello or for a request's header.
const openingTimeout = time.Minute

// session is one connection from the sandbox.
type session struct {
	relay   *Relay
	conn    *net.TCPConn
	client  Client
	started time.Time
	ctx     context.Context
	cut     context.CancelFunc // resets the connection

	bytesOut, bytesIn atomic.Uint64
	uploaded          atomic.Bool

	mu      sync.Mutex
	route   Route
	scheme  policy.Scheme
	opened  bool
	failure error
}

func newSession(r *Relay, conn *net.TCPConn, client Client) *session {
	s := &session{relay: r, conn: conn, client: client, started: time.Now()}
	s.ctx, s.cut = context.WithCancel(context.Background())
	context.AfterFunc(s.ctx, func() { reset(conn) })
	return s
}

var requestLine = regexp.MustCompile(`^[A-Z]+ (/|\*|https?://)`)

func (s *session) serve() {
	router, to := s.relay.Router, s.client.Wanted
	opaque := router.Opaque(to)
	var server *splice
	if opaque.Allow {
		// The server may be the one to speak first, so it is dialled before the client's first bytes are known.
		s.decide(opaque, policy.TCP)
		if server = s.startSplice(opaque); server == nil {
			return
		}
		defer server.abandon()
	}

	first, name, err := s.readOpening(opaque.Allow)
	switch {
	case err == nil:
		s.serveTLS(first, name, server)
	case len(first) == 0 && server == nil:
		s.refuse(Route{Verdict: policy.Verdict{Reason: audit.NothingSent}})
	case errors.Is(err, sni.ErrNotTLS) && router.ExpectsHTTP(to) && (server == nil || requestLine.Match(first)):
		server.abandon()
		s.relay.web.serve(s.replay(first), nil)
	case server != nil && (opaque.ByAddress || errors.Is(err, sni.ErrNotTLS) || len(first) < 2):
		server.finish(first)
	default:
		s.refuse(Route{Verdict: policy.Verdict{Reason: helloReason(err)}})
	}
}

func helloReason(err error) policy.Reason {
	for _, known := range []error{sni.ErrNotTLS, sni.ErrNoName, sni.ErrTwoNames, sni.ErrTooLarge} {
		if errors.Is(err, known) {
			return policy.Reason(known.Error())
		}
	}
	return policy.Reason(sni.ErrMalformed.Error())
}

// readOpening returns all that it read, and the name if that was a TLS hello.
func (s *session) readOpening(patient bool) (first []byte, name string, err error) {
	var seen bytes.Buffer
	r := bufio.NewReader(io.TeeReader(s.conn, &seen))
	if patient {
		if _, err := r.Peek(1); err != nil {
			return nil, "", err
		}
	}
	_ = s.conn.SetReadDeadline(time.Now().Add(openingTimeout)) // if the connection is closed, the read says so
	name, err = sni.Read(r)
	_ = s.conn.SetReadDeadline(time.Time{})
	return seen.Bytes(), name, err
}

func (s *session) serveTLS(hello []byte, name string, server *splice) {
	route := s.relay.Router.Named(s.ctx, s.client.Wanted, name, policy.HTTPS)
	s.decide(route, policy.HTTPS)
	_, validName := policy.WireName(name)
	switch {
	case route.Allow && !route.Inspect:
		if server == nil {
			if server = s.startSplice(route); server == nil {
				return
			}
		}
		server.finish(hello)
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

func (s *session) current() (Route, policy.Scheme) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.route, s.scheme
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

func (s *session) recheck() {
	was, scheme := s.current()
	if !was.Allow {
		return
	}
	now := s.relay.Router.Opaque(s.client.Wanted)
	if scheme != policy.TCP {
		now = s.relay.Router.Named(s.ctx, s.client.Wanted, was.Name, scheme)
	}
	if now.Allow && now.Inspect && !was.Inspect && scheme != policy.HTTP {
		now.Verdict = policy.Verdict{Reason: "its requests must now be inspected"}
	}
	if !now.Allow {
		now.Name = was.Name
		s.decide(now, scheme)
		s.cut()
	}
}

func (s *session) record(kind audit.Kind, route Route) audit.Record {
	return audit.Record{
		Kind: kind, Conn: s.client.Conn, Process: s.client.Process, Lane: audit.Relay,
		Name: route.Name, Addr: s.client.Wanted.Addr(), Port: s.client.Wanted.Port(),
	}.Judged(route.Verdict)
}

func (s *session) finish() {
	s.conn.Close()
	s.cut()
	s.mu.Lock()
	route := s.route
	if !route.Allow && route.Reason == "" {
		route.Reason = "no valid HTTP request"
	}
	record := s.record(audit.Connect, route)
	if s.failure != nil {
		record.Error = s.failure.Error()
	}
	if s.opened {
		record.Traffic = &audit.Traffic{
			BytesOut: s.bytesOut.Load(), BytesIn: s.bytesIn.Load(), DurationMS: time.Since(s.started).Milliseconds(),
		}
	}
	s.mu.Unlock()
	s.relay.Record(record)
	s.relay.forget(s)
}
