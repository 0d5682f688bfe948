package firewall

import (
	"net/netip"
	"time"

	"sbxd/bpf"
	"sbxd/internal/audit"
	"sbxd/internal/egress/relay"
	"sbxd/internal/policy"
)

// decide says whether a client may speak s to addr under name, which is empty if it gave none.
// It gives the kernel's own decisions their rule or reason, and makes the relay's. The caller holds f.mu.
func (f *Firewall) decide(addr netip.Addr, s policy.Service, name string) relay.Route {
	var opening policy.Opening
	serves := func(l *lease) (ok bool) {
		opening, ok = policy.Serving(l.openings, s)
		return ok
	}
	l := f.grants.find(policy.Name(name), addr)
	// Thousands of names may share an address, so they are not gone through where none can serve.
	if u := f.grants.usage[endpointOf(addr, s)]; name == "" && u.all > 0 && (s.Scheme != policy.TCP || u.opaque > 0) {
		l = f.grants.findAt(addr, serves)
	}
	route := relay.Route{Name: name, Addrs: []netip.AddrPort{netip.AddrPortFrom(addr, s.Port)}}
	if l != nil && serves(l) {
		l.used = time.Now()
		route.Name, route.Inspect, route.Verdict = string(l.name), opening.Inspect, policy.Verdict{Allow: true, Rule: opening.Rule}
		if addr == HostLoopback {
			route.Addrs = hostPorts(s.Port)
		} else {
			route.Proxied = f.proxy.Serves(route.Name, s.Port) && f.proxy.Serves(addr.String(), s.Port) && !f.isPeer(addr)
		}
		return route
	}
	if addr == HostLoopback && policy.IsHostAlias(policy.Name(name)) {
		route.Verdict = policy.Verdict{Reason: wrongHostName}
		return route
	}
	route.Verdict = policy.Verdict{Reason: policy.SpecialAddress}
	if !f.isReserved(addr) {
		local, _ := f.link.locate(addr)
		route.Verdict = f.policy.Address(addr, s, local)
		if route.Allow && f.isUnnamedPeer(addr) {
			route.Verdict = policy.Verdict{Reason: policy.PrivateAddress}
		}
		route.Proxied = !local && f.proxy.Serves(addr.String(), s.Port) && !f.isPeer(addr)
	}
	if route.ByAddress = route.Allow; route.Allow || route.Reason == policy.DeniedByRule || route.Reason == policy.DeniedByAdmin {
		return route
	}
	if latest := f.grants.latestAt(addr); name == "" && latest != nil {
		route.Name = string(latest.name)
	}
	if _, err := netip.ParseAddr(route.Name); route.Name != "" && err != nil {
		route.Verdict = f.whyNot(route.Name, s)
	}
	return route
}

// isReserved reports whether addr is one of sbxd's own.
func (f *Firewall) isReserved(addr netip.Addr) bool {
	return f.link.isReserved(addr) || IsSynthetic(addr)
}

func hostPorts(port uint16) []netip.AddrPort {
	return []netip.AddrPort{netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port), netip.AddrPortFrom(netip.IPv6Loopback(), port)}
}

// whyNot explains why name has no grant for s where it was used. The caller holds f.mu.
func (f *Firewall) whyNot(text string, s policy.Service) policy.Verdict {
	name, ok := policy.WireName(text)
	if !ok {
		return policy.Verdict{Reason: policy.InvalidName}
	}
	if s.Scheme == policy.TCP { // the usual protocol of a port needs no more than the name
		for _, web := range []policy.Service{policy.WebTLS, policy.WebPlain} {
			if s.Port == web.Port {
				s = web
			}
		}
	}
	if _, verdict := f.policy.Connect(name, s); !verdict.Allow {
		return verdict
	}
	if s.Scheme == policy.UDP && (f.proxy != nil || f.detour.Cause != "") {
		return policy.Verdict{Reason: noUDP}
	}
	return policy.Verdict{Reason: policy.Reason(bpf.WrongName.String())}
}

// Socket is a socket of the sandbox that the hooks redirected to one of the network worker's ports.
type Socket struct {
	Protocol       bpf.Protocol
	Client, Server netip.AddrPort
}

// Owner tells who is behind a socket. It fails for one that was not redirected, and for a TCP socket the second time.
func (f *Firewall) Owner(s Socket) (relay.Client, bool) {
	if f.config.Forwarded && s.Server.Port() == DNSPort { // the resolver listens on every address
		s.Server = netip.AddrPortFrom(netip.IPv6Unspecified(), DNSPort)
	}
	owner, ok := f.datapath.Owner(s.Protocol, s.Client, s.Server)
	return relay.Client{Conn: owner.ID, Process: audit.Process(owner.Process), Wanted: owner.Wanted}, ok
}

// HungUp reports whether the workload has closed a TCP socket.
func (f *Firewall) HungUp(s Socket) (bool, error) {
	if f.config.Forwarded { // Its socket is out of sight. Ours goes when an answer or a keep-alive probe meets a reset.
		return f.sockets.closed(s.Server, s.Client)
	}
	return f.sockets.closed(s.Client, s.Server)
}

// Query asks whether a client may speak a scheme to an address under a name, which is empty if it gave none.
type Query struct {
	To     netip.AddrPort
	Scheme policy.Scheme
	Name   string
}

// Decide decides for the relay.
func (f *Firewall) Decide(q Query) relay.Route {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.decide(q.To.Addr(), policy.Service{Scheme: q.Scheme, Port: q.To.Port()}, q.Name)
}

// Destination is what the firewall knows of an address and a port before a client has said anything.
type Destination struct {
	Name        policy.Name // that a synthetic address stands for
	HTTP, HTTPS bool        // some name is granted there for that scheme
}

// Describe describes a destination.
func (f *Firewall) Describe(to netip.AddrPort) Destination {
	f.mu.Lock()
	defer f.mu.Unlock()
	u := f.grants.usage[bpf.Endpoint{AddrPort: to, Protocol: bpf.TCP}]
	return Destination{Name: f.synthetic.name(to.Addr(), 0), HTTP: u.plainHTTP > 0, HTTPS: u.secure > 0}
}

// DecideByName decides as far as that can be done without an address.
func DecideByName(p *policy.Policy, text string, s policy.Service) (relay.Route, policy.Opening) {
	name, ok := policy.WireName(text)
	if !ok {
		return relay.Route{Name: text, Verdict: policy.Verdict{Reason: policy.InvalidName}}, policy.Opening{}
	}
	opening, verdict := p.Connect(name, s)
	return relay.Route{Name: string(name), Verdict: verdict, Inspect: opening.Inspect}, opening
}

// Connection is a connection to a synthetic address, whose name the relay has just resolved.
type Connection struct {
	Resolution
	Service policy.Service
}

// Routed is the decision on a Connection. A route that is allowed, resolved and has no address may find one in the other family.
type Routed struct {
	relay.Route
	Unresolved bool // the name is left to the upstream proxy
}

// Route writes the grants that the connection's name gives, and returns where the relay may go.
func (f *Firewall) Route(c Connection) (Routed, error) {
	l := f.newLookup(c.Resolution)
	route, opening := DecideByName(f.Policy(), string(l.name), c.Service)
	if !route.Allow {
		return Routed{Route: route}, nil
	}
	addrs, err := l.grant()
	switch {
	case !l.verdict.Allow:
		route.Verdict = l.verdict
	case l.unresolved:
		route.Verdict, route.Proxied = f.Policy().Unresolved(l.name, opening), f.proxy.Serves(route.Name, c.Service.Port)
		if route.Proxied && addrs != nil {
			route.Addrs = []netip.AddrPort{netip.AddrPortFrom(addrs[0], c.Service.Port)}
		}
		route.Proxied = route.Addrs != nil
	case addrs != nil:
		return Routed{Route: f.decideAll(addrs, c.Service, route.Name)}, nil
	}
	return Routed{route, l.unresolved}, err
}

// decideAll returns a route to those of the name's addresses that are allowed.
func (f *Firewall) decideAll(addrs []netip.Addr, s policy.Service, name string) (route relay.Route) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, addr := range addrs {
		switch one := f.decide(addr, s, name); {
		case !route.Allow:
			route = one
		case one.Allow && one.ByAddress == route.ByAddress:
			route.Addrs = append(route.Addrs, one.Addrs...)
		}
	}
	return route
}
