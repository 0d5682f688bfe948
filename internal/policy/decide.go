package policy

import (
	"net/netip"
	"slices"
	"strings"
)

// Opening is a service that a name may be reached on.
type Opening struct {
	Service
	Rule    string
	Inspect bool // TLS is opened in the relay, and each request checked
	exact   bool // the name is listed itself, so it may have a private address
}

// Openings returns what name may be reached on. The verdict allows if there is anything.
func (p *Policy) Openings(name Name) ([]Opening, Verdict) {
	var openings []Opening
	var refusal Verdict
	opened := map[Service]bool{}
	for _, r := range p.allow.allowing(name) {
		for _, s := range r.services() {
			if deny := p.deny.closing(name, s); deny != nil {
				refusal = deniedBy(deny)
				continue
			}
			for _, wanted := range p.open(name, s) {
				wanted.Rule, wanted.exact = r.text, r.name == name
				for _, o := range p.bounds.narrow(name, wanted) {
					if !opened[o.Service] {
						opened[o.Service] = true
						openings = append(openings, o)
					}
				}
			}
		}
	}
	if openings != nil {
		return openings, Verdict{Allow: true, Rule: openings[0].Rule}
	}
	s, bounded := p.bounds.anyService(name)
	switch deny := p.deny.closing(name, s); {
	case !bounded.Allow:
		return nil, bounded
	case refusal.Reason != "":
		return nil, refusal
	case deny != nil:
		return nil, deniedBy(deny)
	case name == HostService && s == WebTLS:
		return nil, Verdict{Reason: NoRule, Remedy: string(name) + ":PORT"}
	}
	return nil, Verdict{Reason: NoRule, Remedy: remedy(name, s)}
}

// open says how a service that is allowed must be served.
func (p *Policy) open(name Name, s Service) []Opening {
	if s.Scheme == UDP {
		return []Opening{{Service: s}}
	}
	inspected := p.deny.restricting(name, s) != nil ||
		p.watch.find(name, s.Port, func(r *Rule) bool { return r.opens(s) || s.Scheme == TCP && r.port == s.Port }) != nil ||
		!p.allow.opensWholly(name, s)
	if inspected && s.Scheme == TCP {
		// Opaque bytes could carry the very request that has to be seen.
		return []Opening{{Service: Service{HTTPS, s.Port}, Inspect: true}, {Service: Service{HTTP, s.Port}, Inspect: true}}
	}
	return []Opening{{Service: s, Inspect: inspected || p.rules.InspectAll}}
}

// Connect decides whether a client may speak s to name, whatever the name's address.
func (p *Policy) Connect(name Name, s Service) (Opening, Verdict) {
	openings, _ := p.Openings(name)
	if o, ok := Serving(openings, s); ok {
		return o, Verdict{Allow: true, Rule: o.Rule}
	}
	if bounded := p.bounds.connect(name, s); !bounded.Allow {
		return Opening{}, bounded
	}
	if deny := p.deny.closing(name, s); deny != nil {
		return Opening{}, deniedBy(deny)
	}
	return Opening{}, Verdict{Reason: NoRule, Remedy: remedy(name, s)}
}

// Serving picks the opening under which a client may speak s: its own, or else opaque TCP on that port.
func Serving(openings []Opening, s Service) (Opening, bool) {
	i := slices.IndexFunc(openings, func(o Opening) bool { return o.Service == s })
	if i < 0 && s.Scheme != UDP {
		i = slices.IndexFunc(openings, func(o Opening) bool { return o.Service == Service{TCP, s.Port} })
	}
	if i < 0 {
		return Opening{}, false
	}
	return openings[i], true
}

// Alias decides whether a name with these openings may lead through alias, and returns those that are left.
func (p *Policy) Alias(openings []Opening, alias Name) ([]Opening, Verdict) {
	verdict := Verdict{Allow: true}
	left := slices.DeleteFunc(slices.Clone(openings), func(o Opening) bool {
		if deny := p.bounds.deny.closing(alias, o.Service); deny != nil {
			verdict = deniedByAdmin(deny)
		} else if deny := p.deny.closing(alias, o.Service); deny != nil {
			verdict = deniedBy(deny)
		} else {
			return false
		}
		return true
	})
	if len(left) > 0 {
		verdict = Verdict{Allow: true, Rule: left[0].Rule}
	}
	return left, verdict
}

// Follow returns what name may be reached on, given the aliases that it leads through.
func (p *Policy) Follow(name Name, aliases []Name) ([]Opening, Verdict) {
	openings, verdict := p.Openings(name)
	for _, alias := range aliases {
		if verdict.Allow {
			openings, verdict = p.Alias(openings, alias)
		}
	}
	return openings, verdict
}

// AtAddress decides whether an opening of name may be granted at an address from a DNS answer.
// local says that the address is the host's own, or one that sbxd uses.
func (p *Policy) AtAddress(name Name, o Opening, addr netip.Addr, local bool) Verdict {
	if bounded := p.bounds.atAddress(name, o.Service, addr); !bounded.Allow {
		return bounded
	}
	if deny := p.deny.closingAddress(addr, o.Service); deny != nil {
		return deniedBy(deny)
	}
	addr = target(addr)
	switch {
	case local || within(specialRanges, addr):
		return Verdict{Reason: SpecialAddress}
	case !o.exact && within(privateRanges, addr) && p.allow.openingAddress(addr, o.Service, false) == nil:
		return Verdict{Reason: PrivateAddress, Remedy: remedy(name, o.Service)}
	}
	return Verdict{Allow: true, Rule: o.Rule}
}

// privateZones hold no public name.
var privateZones = []string{".internal", ".local", ".localdomain", ".lan", ".home.arpa"}

// Unresolved is AtAddress for a name that only an upstream proxy can resolve. All there is to go by is how it looks.
func (p *Policy) Unresolved(name Name, o Opening) Verdict {
	private := name.parent() == "" || slices.ContainsFunc(privateZones, func(zone string) bool { return strings.HasSuffix(string(name), zone) })
	switch {
	case name.Numeric() || strings.HasSuffix("."+string(name), ".localhost"):
		return Verdict{Reason: SpecialAddress}
	case private && !p.bounds.lists(name, o.Service):
		return outOfBounds
	case private && !o.exact:
		return Verdict{Reason: PrivateAddress, Remedy: remedy(name, o.Service)}
	}
	return Verdict{Allow: true, Rule: o.Rule}
}

// Address decides by the address rules alone. local says that the address is the host's own.
func (p *Policy) Address(addr netip.Addr, s Service, local bool) Verdict {
	special := local || within(specialRanges, addr) || nat64.Contains(addr)
	if bounded := p.bounds.address(addr, s, special); !bounded.Allow {
		return bounded
	}
	if deny := p.deny.closingAddress(addr, s); deny != nil {
		return deniedBy(deny)
	}
	switch allow := p.allow.openingAddress(addr, s, special); {
	case allow != nil:
		return allowedBy(allow)
	case special:
		return Verdict{Reason: SpecialAddress}
	}
	r := Rule{prefix: netip.PrefixFrom(addr, addr.BitLen()), port: s.Port}
	if s.Scheme == UDP {
		r.scheme = UDP
	}
	return Verdict{Reason: NoRule, Remedy: r.format()}
}

// HasAddressRules reports whether some allow rule is about addresses.
func (p *Policy) HasAddressRules() bool { return len(p.allow.addresses.rules) > 0 }

// SingleAddresses lists the addresses that allow rules name one by one.
func (p *Policy) SingleAddresses() []netip.Addr {
	var all []netip.Addr
	for prefix := range p.allow.addresses.rules {
		if prefix.IsSingleIP() {
			all = append(all, prefix.Addr())
		}
	}
	return all
}
