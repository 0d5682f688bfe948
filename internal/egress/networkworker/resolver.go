package networkworker

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"

	"sbxd/bpf"
	"sbxd/dnsguard"
	"sbxd/internal/audit"
	"sbxd/internal/egress/firewall"
	"sbxd/internal/policy"
)

const (
	// proxiedTimeout is short because, behind a proxy, the host's resolver may never answer for an outside name.
	proxiedTimeout = time.Second
	// unresolvedFor is how long the host's resolver is not asked again for a name that was left to the proxy.
	unresolvedFor = 30 * time.Second

	typeSRV = dnsguard.Type(dns.TypeSRV)
)

// resolver resolves the names that the policy allows. The supervisor decides what the answers grant.
type resolver struct {
	*dnsguard.Resolver
	server *server

	mu         sync.Mutex
	hostFiles  *hostFiles
	unresolved map[policy.Name]time.Time
}

func newResolver(s *server, with settings) *resolver {
	r := &resolver{server: s, hostFiles: &with.HostFiles, unresolved: map[policy.Name]time.Time{}}
	r.Resolver = dnsguard.NewResolverFrom(func() *dnsguard.Files { return &r.files().Files }, with.NameServers...)
	return r
}

func (r *resolver) files() *hostFiles {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.hostFiles
}

// begin starts a lookup, for the process behind a socket or for the relay.
func (r *resolver) begin(kind dnsguard.Type, socket firewall.Socket) *lookup {
	r.server.records.flush() // the lookup's record must not overtake these
	// If the supervisor is gone, the lookup gets no answer either.
	result, _ := beginCall.Call(context.Background(), r.server.supervisor, begin{socket, r.files().Version})
	r.mu.Lock()
	defer r.mu.Unlock()
	if result.HostFiles != nil && result.HostFiles.Version > r.hostFiles.Version {
		r.hostFiles = result.HostFiles
	}
	return &lookup{resolver: r, process: result.Process, found: firewall.Resolution{Type: kind}}
}

func (r *resolver) failedLately(name policy.Name) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.unresolved[name]) < unresolvedFor
}

// Open implements dnsguard.Policy.
func (r *resolver) Open(q dnsguard.Question) dnsguard.Query {
	protocol := bpf.TCP
	if _, ok := q.Client.(*net.UDPAddr); ok {
		protocol = bpf.UDP
	}
	return r.begin(q.Type, firewall.Socket{Protocol: protocol, Client: addrPort(q.Client), Server: addrPort(q.Server)})
}

func addrPort(addr net.Addr) netip.AddrPort {
	return addr.(interface{ AddrPort() netip.AddrPort }).AddrPort()
}

// lookup is the resolution of one name.
type lookup struct {
	resolver *resolver
	process  audit.Process
	found    firewall.Resolution
	names    []policy.Name // the name, and the aliases that are being followed
	asked    int           // how many of the names come from the question: two for a service and its host
	proxied  bool          // the upstream proxy may resolve the name if the host cannot
	optional bool          // it is for an SRV record behind a proxy, which the client must not wait long for
}

// MayAsk implements dnsguard.Asker. It is what keeps a denied name from the host's resolver.
func (l *lookup) MayAsk(text string) bool {
	if l.asked == 0 {
		return l.mayAskFirst(text)
	}
	name, ok := policy.WireName(text)
	if !ok {
		return false
	}
	l.names = append(l.names, name)
	return l.allowed()
}

func (l *lookup) mayAskFirst(text string) bool {
	server := l.resolver.server
	l.found.Names = []string{text}
	name, ok := policy.WireName(text)
	if !ok {
		return false
	}
	l.names = []policy.Name{name}
	l.proxied = firewall.ProxyMayResolve(server.proxy, name, l.found.Type)
	l.found.FailedLately = l.proxied && l.resolver.failedLately(name)
	if l.found.Type == typeSRV {
		if host, ok := server.policy.Load().ServiceHost(name); ok {
			// The host's rules decide. The whole name counts as its alias, so that a deny rule for it holds.
			l.names, l.found.Names = []policy.Name{host, name}, []string{string(host), text}
			l.optional = firewall.ProxyMayResolve(server.proxy, host, dnsguard.A)
		}
	}
	l.asked = len(l.names)
	return l.allowed()
}

func (l *lookup) allowed() bool {
	_, verdict := l.resolver.server.policy.Load().Follow(l.names[0], l.names[1:])
	return verdict.Allow && l.names[0] != policy.HostService && !l.found.FailedLately
}

// Backtrack implements dnsguard.Backtracker.
func (l *lookup) Backtrack() { l.names = l.names[:l.asked] }

// Patience implements dnsguard.Asker.
func (l *lookup) Patience() time.Duration {
	if l.proxied || l.optional {
		return proxiedTimeout
	}
	return 0
}

// resolution adds the answer to the question.
func (l *lookup) resolution(answer dnsguard.Answer) firewall.Resolution {
	found := l.found
	found.Names = slices.Concat(found.Names, answer.Aliases)
	found.Addrs, found.Stopped, found.Missing = answer.Addrs, answer.Stopped, answer.Missing
	if answer.Err != nil && !l.optional {
		found.Failure = answer.Err.Error()
	}
	if l.proxied && found.Type == dnsguard.A && found.Empty() {
		other := &lookup{resolver: l.resolver, found: firewall.Resolution{Type: dnsguard.AAAA}}
		found.IPv6 = new(other.resolve(context.Background(), string(l.names[0])))
	}
	return found
}

func (l *lookup) resolve(ctx context.Context, name string) firewall.Resolution {
	return l.resolution(l.resolver.Resolve(ctx, name, l.found.Type, l))
}

// granted follows the supervisor's answer, before the client can act on it.
func (l *lookup) granted(unresolved bool) {
	r := l.resolver
	r.server.router.forget()
	if !unresolved || l.found.FailedLately {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if most := 1 << 14; len(r.unresolved) >= most {
		clear(r.unresolved)
	}
	r.unresolved[l.names[0]] = time.Now()
}

// Rule implements dnsguard.Query.
func (l *lookup) Rule(answer dnsguard.Answer) dnsguard.Decision {
	question := firewall.Lookup{Resolution: l.resolution(answer), Process: l.process}
	reply, err := answerCall.Call(context.Background(), l.resolver.server.supervisor, question)
	if err != nil {
		return dnsguard.Decision{Outcome: dnsguard.Fail, Why: err.Error()}
	}
	l.granted(reply.Unresolved)
	return reply.Decision
}
