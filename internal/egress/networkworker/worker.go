package networkworker

import (
	"context"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/creds"
	"sbxd/dnsguard"
	"sbxd/internal/audit"
	"sbxd/internal/egress/firewall"
	"sbxd/internal/egress/keys"
	"sbxd/internal/egress/relay"
	"sbxd/internal/egress/upstream"
	"sbxd/internal/policy"
	"sbxd/internal/sys/rpc"
	"sbxd/internal/sys/worker"
)

// Role is the network worker.
var Role = &worker.Role{
	Name: "network", Memory: 1 << 30, Syscalls: slices.Concat(worker.NetworkSyscalls, worker.Allow(unix.SYS_DUP3)), Serve: serve,
	Prepare: func() { _, _ = x509.SystemCertPool() }, // crypto/tls keeps the roots, and reports it if there are none
}

// server is the worker's side.
type server struct {
	supervisor *rpc.Conn
	records    *outbox
	policy     atomic.Pointer[policy.Policy]
	proxy      *upstream.Proxy // nil if there is none
	resolver   *resolver
	router     *router
	dns        *dnsguard.Server
	relay      *relay.Relay
	dropped    atomic.Uint64 // DNS questions that are on record as lost

	// The heap is so small that a few hundred requests would have it collected. This is never touched, so it takes no
	// memory, but it makes that rare.
	ballast []byte
}

// serve relies on the supervisor to make no other call before start has returned.
func serve(supervisor *rpc.Conn) rpc.Handlers {
	s, h := &server{supervisor: supervisor, ballast: make([]byte, 16<<20)}, rpc.Handlers{}
	s.records = newOutbox(func(r report) {
		_ = recordCall.Notify(supervisor, r) // without the supervisor, this process ends
	})
	var started sync.RWMutex
	startCall.Handle(h, func(ctx context.Context, with settings) (rpc.None, error) {
		started.Lock()
		defer started.Unlock()
		return rpc.None{}, s.start(with, rpc.Files(ctx))
	})
	running := func() *server { started.RLock(); defer started.RUnlock(); return s }
	setRulesCall.Handle(h, func(_ context.Context, rules policy.Rules) (rpc.None, error) {
		return rpc.None{}, running().setRules(rules)
	})
	activityCall.Handle(h, infallible(func(rpc.None) Activity { return running().activity() }))
	inUseCall.Handle(h, infallible(func(rpc.None) []relay.Use { return running().inUse() }))
	uploadingCall.Handle(h, infallible(func(rpc.None) bool { return running().relay.Uploading() }))
	findPeersCall.Handle(h, func(ctx context.Context, names []policy.Name) ([]firewall.Resolution, error) {
		return running().findPeers(ctx, names)
	})
	stopIfIdleCall.Handle(h, func(context.Context, rpc.None) (bool, error) { return running().stopIfIdle() })
	stopCall.Handle(h, func(context.Context, rpc.None) (rpc.None, error) { return rpc.None{}, running().stop() })
	return h
}

func (s *server) start(with settings, files listeners) error {
	p, err := policy.New(with.Rules)
	if err != nil {
		return err
	}
	s.policy.Store(p)
	injector, err := keys.NewInjector(with.Keys, remoteKeys{s.supervisor})
	if err != nil {
		return err
	}
	injector.Notice = s.notice
	var ca creds.CA
	if err := errors.Join(ca.UnmarshalBinary(with.CA), s.useProxy(with)); err != nil {
		return err
	}
	sockets, err := files.open()
	if err != nil {
		return err
	}
	s.resolver, s.router = newResolver(s, with), &router{server: s}
	var control upstream.Control
	if with.Adopted {
		control = s.dialInside
		s.proxy.DialWith(control)
		s.resolver.DialWith(&net.Dialer{Control: control})
	}
	s.dns, err = dnsguard.Serve(s.resolver.Resolver, s.resolver, sockets.dnsPackets, sockets.dnsStreams)
	if err != nil {
		return err
	}
	notes := "/run/sbxd-info/README.md"
	if with.Adopted {
		notes = ""
	}
	s.relay = relay.Serve(relay.Config{
		Sandbox: with.Sandbox, Router: s.router, Record: s.records.add, Begin: s.records.begin, Explain: with.Explain, Ask: with.Ask,
		Notice: s.notice, Proxy: s.proxy, Control: control, Certificate: ca.Leaf, Keys: injector, Notes: notes, RulesAt: with.RulesAt,
	}, sockets.relay)
	time.AfterFunc(time.Second, debug.FreeOSMemory)
	return nil
}

func (s *server) useProxy(with settings) error {
	if with.Proxy == "" {
		return nil
	}
	at, err := url.Parse(with.Proxy)
	if err != nil {
		return errors.New("the upstream proxy's URL is not valid") // the error would repeat its password
	}
	s.proxy = upstream.New(at, with.NoProxy)
	s.proxy.ResolveWith(func(ctx context.Context, _ string) ([]netip.Addr, error) {
		return findProxyCall.Call(ctx, s.supervisor, rpc.None{})
	})
	return nil
}

func (s *server) notice(line string) {
	s.records.flush()
	_ = noticeCall.Notify(s.supervisor, line) // as for records
}

func (s *server) setRules(rules policy.Rules) error {
	p, err := policy.New(rules)
	if err != nil {
		return err
	}
	s.policy.Store(p)
	s.router.forget()
	s.relay.Recheck()
	return nil
}

func (s *server) activity() Activity {
	a := Activity{Conns: s.relay.Conns(), Questions: s.relay.Questions()}
	s.reportDropped()
	s.records.flush()
	return a
}

// inUse is called every few seconds, which also keeps the ledger's byte counts recent.
func (s *server) inUse() []relay.Use {
	if conns := s.activity().Conns; conns != nil {
		s.records.send(report{Conns: conns})
	}
	return s.relay.InUse()
}

// reportDropped puts on record the questions that came while too many were pending.
func (s *server) reportDropped() {
	for {
		reported, total := s.dropped.Load(), s.dns.Dropped()
		if total <= reported {
			return
		}
		if s.dropped.CompareAndSwap(reported, total) {
			s.records.add(audit.Record{Kind: audit.Lost, Count: total - reported})
		}
	}
}

func (s *server) stop() error {
	err := errors.Join(s.dns.Close(), s.relay.Close())
	s.reportDropped()
	s.records.flush()
	return errors.Join(err, recordCall.Notify(s.supervisor, report{Last: true}))
}
