package networkworker

import (
	"context"
	"crypto/sha256"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"

	"sbxd/dnsguard"
	"sbxd/internal/audit"
	"sbxd/internal/egress/firewall"
	"sbxd/internal/egress/relay"
	"sbxd/internal/sys/rpc"
)

// handlers are all that a worker can ask of root. It gets no grant that the policy does not give.
func (m *Manager) handlers(records *ledger) rpc.Handlers {
	h, f := rpc.Handlers{}, m.config.Firewall
	identifyCall.HandleInOrder(h, infallible(func(s firewall.Socket) *relay.Client {
		if client, ok := f.Owner(s); ok {
			return &client
		}
		return nil
	}))
	beginCall.HandleInOrder(h, infallible(m.beginLookup))
	decideCall.HandleInOrder(h, infallible(f.Decide))
	describeCall.HandleInOrder(h, infallible(f.Describe))
	recordCall.HandleInOrder(h, infallible(records.add))
	noticeCall.HandleInOrder(h, infallible(func(line string) rpc.None {
		if m.notices.add(line) {
			m.config.Notice(audit.Printable(line))
		}
		return rpc.None{}
	}))

	// These may wait for the worker itself, for a file or for a server.
	answerCall.Handle(h, infallible(f.Answer))
	routeCall.Handle(h, func(_ context.Context, c firewall.Connection) (firewall.Routed, error) { return f.Route(c) })
	hungUpCall.Handle(h, func(_ context.Context, s firewall.Socket) (bool, error) { return f.HungUp(s) })
	socketCall.Handle(h, f.OwnSocket)
	fetchKeyCall.Handle(h, m.config.Keys.Fetch)
	keyChangedCall.Handle(h, infallible(m.config.Keys.Changed))
	findProxyCall.Handle(h, m.findProxy)
	return h
}

// noticeSet has the lines that the user has seen, which a new worker does not know.
type noticeSet struct {
	mu   sync.Mutex
	seen map[[sha256.Size]byte]bool
}

// add reports whether the line is new.
func (s *noticeSet) add(line string) bool {
	const most = 1024
	s.mu.Lock()
	defer s.mu.Unlock()
	digest := sha256.Sum256([]byte(line))
	if s.seen[digest] {
		return false
	}
	if s.seen == nil || len(s.seen) == most {
		s.seen = map[[sha256.Size]byte]bool{}
	}
	s.seen[digest] = true
	return true
}

func infallible[In, Out any](serve func(In) Out) func(context.Context, In) (Out, error) {
	return func(_ context.Context, in In) (Out, error) { return serve(in), nil }
}

func (m *Manager) beginLookup(b begin) (result begun) {
	m.noteUse()
	if b.Socket.Client.IsValid() {
		client, _ := m.config.Firewall.Owner(b.Socket) // later questions on a TCP connection have no owner
		result.Process = client.Process
	}
	if files := m.hostFiles.current(); files.Version != b.Version {
		result.HostFiles = &files
	}
	return result
}

// findProxy resolves the one name that the administrator chose.
func (m *Manager) findProxy(ctx context.Context, _ rpc.None) ([]netip.Addr, error) {
	proxy := m.config.Admin.UpstreamProxy
	if proxy == nil {
		return nil, errors.New("there is no upstream proxy")
	}
	return net.DefaultResolver.LookupNetIP(ctx, "ip", proxy.Hostname())
}

// versionedFiles numbers the states of the host's files.
type versionedFiles struct {
	read func() *dnsguard.Files

	mu      sync.Mutex
	last    *dnsguard.Files
	version uint64
	domain  string
}

func (v *versionedFiles) current() hostFiles {
	v.mu.Lock()
	defer v.mu.Unlock()
	if files := v.read(); files != v.last {
		v.last, v.version, v.domain = files, v.version+1, defaultDomain()
	}
	files := *v.last
	files.ResolvConf = v.domain + files.ResolvConf
	return hostFiles{v.version, files}
}

// defaultDomain returns the line for the search list that the C library uses if resolv.conf has none: the domain of
// the host's own name.
func defaultDomain() string {
	name, _ := os.Hostname() // without one, there is no domain
	_, domain, _ := strings.Cut(name, ".")
	return "domain " + domain + "\n"
}
