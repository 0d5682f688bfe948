package policy

import "net/netip"

// The administrator's reasons. They come before the user's, and have no remedy.
const (
	DeniedByAdmin  Reason = "denied by the administrator's rule"
	OutsideCeiling Reason = "outside the administrator's ceiling"
)

// Bounded reports whether the administrator's rules refused it.
func (v Verdict) Bounded() bool { return v.Reason == DeniedByAdmin || v.Reason == OutsideCeiling }

// bounds is Bounds, indexed. What is allowed is what both the user's rules and these, taken as a policy of their own,
// allow. So a name needs a rule for names in the ceiling, and a private address behind its wildcard a range.
type bounds struct {
	limited       bool
	ceiling, deny index
}

func newBounds(b Bounds) bounds { return bounds{b.HasCeiling, newIndex(b.Ceiling), newIndex(b.Deny)} }

var inBounds, outOfBounds = Verdict{Allow: true}, Verdict{Reason: OutsideCeiling}

func deniedByAdmin(r *Rule) Verdict { return Verdict{Rule: r.text, Reason: DeniedByAdmin} }

// service decides on s at name, and says whether its requests must be read.
func (b *bounds) service(name Name, s Service) (inspect bool, v Verdict) {
	deny := b.deny.closing(name, s)
	if deny == nil && name == HostService {
		deny = b.deny.closingAddress(netip.AddrFrom4([4]byte{127, 0, 0, 1}), s)
	}
	if deny != nil {
		return false, deniedByAdmin(deny)
	}
	inspect = b.deny.restricting(name, s) != nil
	if !b.limited {
		return inspect, inBounds
	}
	if b.ceiling.opening(name, s, func(*Rule) bool { return true }) == nil {
		return false, outOfBounds
	}
	return inspect || !b.ceiling.opensWholly(name, s), inBounds
}

// narrow returns what is left of an opening. Of opaque TCP, that may be HTTPS or HTTP on its port.
func (b *bounds) narrow(name Name, o Opening) []Opening {
	switch inspect, verdict := b.service(name, o.Service); {
	case o.Scheme == TCP && (inspect || !verdict.Allow):
		secure, plain := o, o
		secure.Scheme, plain.Scheme = HTTPS, HTTP
		return append(b.narrow(name, secure), b.narrow(name, plain)...)
	case !verdict.Allow:
		return nil
	case inspect && o.Scheme != UDP:
		o.Inspect = true
	}
	return []Opening{o}
}

// connect decides whether any rule of the user's could let a client speak s to name.
func (b *bounds) connect(name Name, s Service) Verdict {
	inspect, verdict := b.service(name, s)
	if !inspect || s.Scheme != TCP {
		return verdict
	}
	if deny := b.deny.restricting(name, s); deny != nil {
		return deniedByAdmin(deny) // opaque bytes could carry the request that it denies
	}
	return outOfBounds
}

// anyService returns a service that the user could allow on name, the usual one if possible.
func (b *bounds) anyService(name Name) (Service, Verdict) {
	candidates := []Service{WebTLS, WebPlain}
	for _, r := range b.ceiling.allowing(name) {
		candidates = append(candidates, r.services()...)
	}
	for _, s := range candidates {
		if b.connect(name, s).Allow {
			return s, inBounds
		}
	}
	return WebTLS, b.connect(name, WebTLS)
}

// lists reports whether the ceiling lets name have a private address because it names it.
func (b *bounds) lists(name Name, s Service) bool {
	return !b.limited || b.ceiling.opening(name, s, func(r *Rule) bool { return r.name == name }) != nil
}

// atAddress decides on an address from a DNS answer.
func (b *bounds) atAddress(name Name, s Service, addr netip.Addr) Verdict {
	if deny := b.deny.closingAddress(addr, s); deny != nil {
		return deniedByAdmin(deny)
	}
	if addr = target(addr); within(privateRanges, addr) && !b.lists(name, s) {
		return b.address(addr, s, false)
	}
	return inBounds
}

func (b *bounds) address(addr netip.Addr, s Service, special bool) Verdict {
	if deny := b.deny.closingAddress(addr, s); deny != nil {
		return deniedByAdmin(deny)
	}
	if b.limited && b.ceiling.openingAddress(addr, s, special) == nil {
		return outOfBounds
	}
	return inBounds
}

func (b *bounds) request(req Request, paths [][]string) Verdict {
	if deny, ambiguous := b.deny.closingRequest(req, paths); ambiguous {
		return Verdict{Rule: deny.text, Reason: AmbiguousPath}
	} else if deny != nil {
		return deniedByAdmin(deny)
	}
	if b.limited && b.ceiling.openingRequest(req, paths) == nil {
		return outOfBounds
	}
	return inBounds
}
