package firewall

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"sbxd/bpf"
	"sbxd/dnsguard"
	"sbxd/internal/audit"
	"sbxd/internal/policy"
	"sbxd/internal/relay"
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
		if addr == hostLoopback {
			route.Addrs = hostPorts(s.Port)
		} else {
			route.Proxied = f.proxy.Serves(route.Name, s.Port) && f.proxy.Serves(addr.String(), s.Port)
		}
		return route
	}
	route.Verdict = policy.Verdict{Reason: policy.SpecialAddress}
	if !f.isReserved(addr) {
		local, _ := f.link.locate(addr)
		route.Verdict = f.policy.Address(addr, s, local)
		route.Proxied = !local && f.proxy.Serves(addr.String(), s.Port)
	}
	if route.ByAddress = route.Allow; route.Allow || route.Reason == policy.DeniedByRule || route.Reason == policy.DeniedByAdmin {
		return route
	}
	if latest := f.grants.findAt(addr, func(*lease) bool { return true }); name == "" && latest != nil {
		route.Name = string(latest.name)
	}
	if _, err := netip.ParseAddr(route.Name); route.Name != "" && err != nil {
		route.Verdict = f.whyNot(route.Name, s)
	}
	return route
}

// isReserved reports whether addr is one of sbxd's own.
func (f *Firewall) isReserved(addr netip.Addr) bool {
	return f.link.isReserved(addr) || isStandIn(addr)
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
	if s.Scheme == policy.UDP && f.proxy != nil {
		return policy.Verdict{Reason: noUDP}
	}
	return policy.Verdict{Reason: policy.Reason(bpf.WrongName.String())}
}

// router decides for the relay.
type router struct{ f *Firewall }

// Identify implements relay.Router.
func (r router) Identify(conn net.Conn) (relay.Client, bool) {
	owner, ok := r.f.owner(conn.RemoteAddr(), conn.LocalAddr())
	return relay.Client{Conn: owner.ID, Process: audit.Process(owner.Process), Wanted: owner.Wanted}, ok
}

// HungUp implements relay.Router.
func (r router) HungUp(conn net.Conn) (bool, error) {
	return r.f.sockets.closed(conn.RemoteAddr().(*net.TCPAddr).AddrPort(), conn.LocalAddr().(*net.TCPAddr).AddrPort())
}

func (r router) decide(to netip.AddrPort, scheme policy.Scheme, name string) relay.Route {
	r.f.mu.Lock()
	defer r.f.mu.Unlock()
	return r.f.decide(to.Addr(), policy.Service{Scheme: scheme, Port: to.Port()}, name)
}

// Opaque implements relay.Router.
func (r router) Opaque(ctx context.Context, to netip.AddrPort) relay.Route {
	if name := r.f.standIns.name(to.Addr(), 0); name != "" {
		return r.resolve(ctx, string(name), policy.Service{Scheme: policy.TCP, Port: to.Port()})
	}
	return r.decide(to, policy.TCP, "")
}

// Expects implements relay.Router.
func (r router) Expects(to netip.AddrPort, scheme policy.Scheme) bool {
	s := policy.Service{Scheme: scheme, Port: to.Port()}
	if isStandIn(to.Addr()) {
		opening, _ := r.f.Policy().Connect(r.f.standIns.name(to.Addr(), 0), s)
		return s.Port == policy.WebTLS.Port || s.Port == policy.WebPlain.Port || opening.Service == s
	}
	r.f.mu.Lock()
	defer r.f.mu.Unlock()
	u := r.f.grants.usage[bpf.Endpoint{AddrPort: to, Protocol: bpf.TCP}]
	return scheme == policy.HTTP && u.plainHTTP > 0 || scheme == policy.HTTPS && u.secure > 0
}

// Named implements relay.Router.
func (r router) Named(ctx context.Context, to netip.AddrPort, name string, scheme policy.Scheme) relay.Route {
	if name == "" {
		name = to.Addr().String() // a request without a Host is a request for the address
	}
	if isStandIn(to.Addr()) {
		return r.resolve(ctx, name, policy.Service{Scheme: scheme, Port: to.Port()})
	}
	return r.decide(to, scheme, name)
}

// Again implements relay.Router.
func (r router) Again(name string, peer netip.AddrPort, scheme policy.Scheme) relay.Route {
	if isStandIn(peer.Addr()) {
		route, _ := r.byName(name, policy.Service{Scheme: scheme, Port: peer.Port()})
		return route
	}
	if peer.Addr().IsLoopback() {
		peer = netip.AddrPortFrom(hostLoopback, peer.Port())
	}
	return r.decide(peer, scheme, name)
}

// byName decides as far as that can be done without an address.
func (r router) byName(text string, s policy.Service) (relay.Route, policy.Opening) {
	name, ok := policy.WireName(text)
	if !ok {
		return relay.Route{Name: text, Verdict: policy.Verdict{Reason: policy.InvalidName}}, policy.Opening{}
	}
	opening, verdict := r.f.Policy().Connect(name, s)
	return relay.Route{Name: string(name), Verdict: verdict, Inspect: opening.Inspect}, opening
}

// resolve serves a client that came to a stand-in. Its name may have been allowed since.
func (r router) resolve(ctx context.Context, name string, s policy.Service) relay.Route {
	route, opening := r.byName(name, s)
	if !route.Allow {
		return route
	}
	for _, kind := range []dnsguard.Type{dnsguard.A, dnsguard.AAAA} {
		l := &lookup{f: r.f, kind: kind}
		answer := r.f.resolver.Resolve(ctx, route.Name, kind, l)
		addrs, err := l.grant(answer)
		if !l.verdict.Allow {
			route.Verdict = l.verdict
			return route
		}
		if l.unresolved {
			route.Verdict = r.f.Policy().AdmitUnresolved(l.name, opening)
			if route.Proxied = r.f.proxy.Serves(route.Name, s.Port); route.Proxied {
				route.Addrs = []netip.AddrPort{netip.AddrPortFrom(addrs[0], s.Port)}
			}
			return route
		}
		route.Err = errors.Join(err, answer.Err)
		if addrs != nil {
			return r.decideAll(addrs, s, route.Name)
		}
	}
	return route
}

// decideAll returns a route to those of the name's addresses that are allowed.
func (r router) decideAll(addrs []netip.Addr, s policy.Service, name string) (route relay.Route) {
	for _, addr := range addrs {
		switch one := r.decide(netip.AddrPortFrom(addr, s.Port), s.Scheme, name); {
		case !route.Allow:
			route = one
		case one.Allow && one.ByAddress == route.ByAddress:
			route.Addrs = append(route.Addrs, one.Addrs...)
		}
	}
	return route
}

// Request implements relay.Router.
func (r router) Request(request policy.Request) policy.Verdict { return r.f.Policy().Request(request) }
