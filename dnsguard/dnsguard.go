// Package dnsguard is a filtering DNS resolver.
//
// A Server answers a sandbox. It asks its Policy about every name before the name leaves the machine, and about
// every answer before the client sees it. The Resolver behind it never passes on a client's message: it writes
// a question of its own, so nothing but the name and the type can travel with it.
package dnsguard

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
)

// Type is a DNS record type.
type Type uint16

// The types that carry addresses.
const (
	A    = Type(dns.TypeA)
	AAAA = Type(dns.TypeAAAA)
)

func (t Type) String() string { return dns.Type(t).String() }

// Question is what a client asked.
type Question struct {
	Name           string // in lower case, without the trailing dot, with odd bytes escaped
	Type           Type
	Client, Server net.Addr
}

// Policy decides a Server's questions.
type Policy interface {
	Open(Question) Query
}

// Asker steers the resolution of one name.
type Asker interface {
	// MayAsk is called with the question's name, and then with each alias that it leads through. A name from the search
	// list counts as an alias, and is passed over if it may not be asked.
	MayAsk(name string) bool
	// Patience is the timeout for an answer. Zero leaves it to the Resolver.
	Patience() time.Duration
}

// Query is one question on its way to a decision.
type Query interface {
	Asker
	// Rule is called once, last. The client gets no answer until it returns, so it can grant what it lets through.
	Rule(Answer) Decision
}

// Outcome is what a client is told.
type Outcome int

// The outcomes.
const (
	Refuse  Outcome = iota // NXDOMAIN, with an extended error
	Fail                   // SERVFAIL
	Pass                   // the answer, with only the Decision's addresses
	Replace                // the Decision's addresses, whatever the answer was
)

// Decision is a Query's verdict on an answer. The zero Decision refuses.
type Decision struct {
	Outcome Outcome
	Addrs   []netip.Addr
	Why     string // for Refuse and Fail
}

const (
	maxPending = 1024 // questions being answered; more are dropped, and clients ask again
	maxStreams = 128  // open TCP connections
	udpSize    = 1232 // fits the smallest IPv6 path
)

// Server answers questions over UDP and TCP.
type Server struct {
	resolver *Resolver
	policy   Policy
	pending  chan struct{}
	dropped  atomic.Uint64
	ctx      context.Context
	cancel   context.CancelFunc
	servers  []*dns.Server
	running  sync.WaitGroup
}

// Serve answers on the sockets until Close, which closes them.
func Serve(resolver *Resolver, policy Policy, packets []net.PacketConn, streams []net.Listener) (*Server, error) {
	s := &Server{resolver: resolver, policy: policy, pending: make(chan struct{}, maxPending)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	var err error
	for _, conn := range packets {
		err = errors.Join(err, s.start(&dns.Server{PacketConn: conn, UDPSize: udpSize}))
	}
	for _, listener := range streams {
		err = errors.Join(err, s.start(&dns.Server{Listener: netutil.LimitListener(listener, maxStreams)}))
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) start(server *dns.Server) error {
	result := make(chan error, 2)
	server.Handler = dns.HandlerFunc(s.handle)
	server.NotifyStartedFunc = func() { result <- nil }
	s.running.Go(func() { result <- server.ActivateAndServe() })
	if err := <-result; err != nil {
		return err
	}
	s.servers = append(s.servers, server)
	return nil
}

// Close stops the server and waits for the questions under way.
func (s *Server) Close() error {
	s.cancel()
	return s.Drain()
}

// Drain is Close, but first answers the questions that it has read.
func (s *Server) Drain() error {
	defer s.cancel()
	var err error
	for _, server := range s.servers {
		err = errors.Join(err, server.Shutdown())
	}
	s.servers = nil
	s.running.Wait()
	return err
}

// Dropped returns how many questions, so far, came while too many were pending. The Policy never heard of them.
func (s *Server) Dropped() uint64 { return s.dropped.Load() }

func (s *Server) handle(w dns.ResponseWriter, query *dns.Msg) {
	select {
	case s.pending <- struct{}{}:
		defer func() { <-s.pending }()
	default:
		s.dropped.Add(1)
		return
	}
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	size := dns.MinMsgSize
	if opt := query.IsEdns0(); opt != nil {
		reply.SetEdns0(udpSize, false)
		size = int(opt.UDPSize())
	}
	if _, stream := w.LocalAddr().(*net.TCPAddr); stream {
		size = dns.MaxMsgSize
	}
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 || query.Question[0].Qclass != dns.ClassINET {
		reply.Rcode = dns.RcodeNotImplemented
	} else {
		q := Question{plain(query.Question[0].Name), Type(query.Question[0].Qtype), w.RemoteAddr(), w.LocalAddr()}
		c := s.policy.Open(q)
		answer := s.resolver.Resolve(s.ctx, q.Name, q.Type, c)
		fill(reply, answer, c.Rule(answer))
	}
	fit(reply, size)
	_ = w.WriteMsg(reply) // the client may be gone
}

func plain(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }
