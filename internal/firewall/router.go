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
	if name == "" {
		l = f.grants.findAt(addr, serves)
	}
	route := relay.Route{Name: name, Addrs: []netip.AddrPort{netip.AddrPortFrom(addr, s.Port)}}
	if l != nil && serves(l) {
		l.used = time.Now()
		route.Name, route.Inspect, route.Verdict = string(l.name), opening.Inspect, policy.Verdict{Allow: true, Rule: opening.Rule}
		if addr == hostLoopback {
			route.Addrs = hostPorts(s.Port)
		}
		return route
	}
	route.Verdict = policy.Verdict{Reason: policy.SpecialAddress}
	if !f.link.isReserved(addr) {
		local, _ := f.link.locate(addr)
		route.Verdict = f.policy.Address(addr, s, local)
	}
	if route.ByAddress = route.Allow; route.Allow || route.Reason == policy.DeniedByRule {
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
	return policy.Verdict{Reason: policy.Reason(bpf.WrongName.String())}
}

// router decides for the relay.
type router struct{ f *Firewall }

// Identify implements relay.Router.
func (r router) Identify(conn net.Conn) (relay.Client, bool) {
	owner, ok := r.f.owner(conn.RemoteAddr(), conn.LocalAddr())
	return relay.Client{Conn: owner.ID, Process: audit.Process(owner.Process), Wanted: owner.Wanted}, ok
}

func (r router) decide(to netip.AddrPort, scheme policy.Scheme, name string) relay.Route {
	r.f.mu.Lock()
	defer r.f.mu.Unlock()
	return r.f.decide(to.Addr(), policy.Service{Scheme: scheme, Port: to.Port()}, name)
}

// Opaque implements relay.Router.
func (r router) Opaque(to netip.AddrPort) relay.Route { return r.decide(to, policy.TCP, "") }

// ExpectsHTTP implements relay.Router.
func (r router) ExpectsHTTP(to netip.AddrPort) bool {
	r.f.mu.Lock()
	defer r.f.mu.Unlock()
	return to.Addr() == standIn || r.f.grants.usage[bpf.Endpoint{AddrPort: to, Protocol: bpf.TCP}].plainHTTP > 0
}

// Named implements relay.Router.
func (r router) Named(ctx context.Context, to netip.AddrPort, name string, scheme policy.Scheme) relay.Route {
	if name == "" {
		name = to.Addr().String() // a request without a Host is a request for the address
	}
	if to.Addr() == standIn {
		return r.resolve(ctx, name, policy.Service{Scheme: scheme, Port: to.Port()})
	}
	return r.decide(to, scheme, name)
}

// resolve serves a client that came to the stand-in. Its name may have been allowed since.
func (r router) resolve(ctx context.Context, name string, s policy.Service) relay.Route {
	route := relay.Route{Name: name}
	for _, kind := range []dnsguard.Type{dnsguard.A, dnsguard.AAAA} {
		l := &lookup{f: r.f}
		answer := r.f.resolver.Resolve(ctx, name, kind, l.MayAsk)
		addrs, err := l.grant(answer)
		if !l.verdict.Allow {
			route.Verdict = l.verdict
			return route
		}
		route.Err = errors.Join(err, answer.Err)
		for _, addr := range addrs {
			if one := r.decide(netip.AddrPortFrom(addr, s.Port), s.Scheme, name); one.Allow || !route.Allow {
				if route.Verdict, route.Inspect = one.Verdict, one.Inspect; one.Allow {
					route.Addrs = append(route.Addrs, one.Addrs...)
				}
			}
		}
		if addrs != nil {
			return route
		}
	}
	opening, verdict := r.f.Policy().Connect(policy.Name(name), s)
	route.Verdict, route.Inspect = verdict, opening.Inspect
	return route
}

// Request implements relay.Router.
func (r router) Request(request policy.Request) policy.Verdict { return r.f.Policy().Request(request) }
