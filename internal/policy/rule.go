package policy

import (
	"net/netip"
	"slices"
	"strings"
)

// Scheme is what a client may speak on a port.
type Scheme string

// The schemes. TCP is opaque, but a TLS hello on it must still carry the name.
const (
	HTTPS Scheme = "https"
	HTTP  Scheme = "http"
	TCP   Scheme = "tcp"
	UDP   Scheme = "udp"
)

// Service is a scheme on a port.
type Service struct {
	Scheme Scheme
	Port   uint16
}

// The services that a rule without a port stands for.
var (
	WebTLS   = Service{HTTPS, 443}
	WebPlain = Service{HTTP, 80}
)

// reach says which names around a rule's name it covers.
type reach uint8

const (
	itself reach = 1 << iota
	children
	descendants // below the children
)

// Rule is one parsed rule, about either names or addresses.
type Rule struct {
	text    string
	name    Name // empty for "**" and for addresses
	reach   reach
	label   labelPattern // which of the children
	prefix  netip.Prefix
	scheme  Scheme // empty when not written
	port    uint16 // zero when neither written nor implied
	methods []string
	path    pathPattern
}

// String returns the rule in its normal form, which parses to the same rule.
func (r Rule) String() string { return r.text }

// MarshalBinary implements encoding.BinaryMarshaler, so that Rules can be sent to another process.
func (r Rule) MarshalBinary() ([]byte, error) { return []byte(r.text), nil }

// UnmarshalBinary implements encoding.BinaryUnmarshaler.
func (r *Rule) UnmarshalBinary(text []byte) error {
	rules, err := Parse(string(text), Deny) // every allow rule is also valid as a deny rule
	if err == nil {
		*r = rules[0]
	}
	return err
}

// Name returns the one name that the rule covers, or false for a wildcard or an address.
func (r Rule) Name() (Name, bool) { return r.name, r.reach == itself }

// ByAddress reports whether the rule is about addresses.
func (r Rule) ByAddress() bool { return r.prefix.IsValid() }

// Prefix returns the addresses of a rule that is ByAddress.
func (r Rule) Prefix() netip.Prefix { return r.prefix }

// aboutRequests reports whether the rule can be checked only by reading each HTTP request.
func (r *Rule) aboutRequests() bool { return r.methods != nil || r.path != nil }

// Covers reports whether the rule's host matches name.
func (r Rule) Covers(name Name) bool {
	if name == r.name {
		return r.reach&itself != 0
	}
	if r.name != "" && !strings.HasSuffix(string(name), "."+string(r.name)) {
		return false
	}
	if name.parent() == r.name {
		return r.reach&children != 0 && r.label.match(name.firstLabel())
	}
	return r.reach&descendants != 0
}

// services lists what the rule opens as an allow rule for names.
func (r *Rule) services() []Service {
	switch {
	case r.scheme != "":
		return []Service{{r.scheme, r.port}}
	case r.port == 0:
		return []Service{WebTLS, WebPlain}
	case r.port == WebTLS.Port:
		return []Service{WebTLS}
	case r.port == WebPlain.Port:
		return []Service{WebPlain}
	}
	return []Service{{TCP, r.port}}
}

// opens reports whether the rule, as an allow rule for names, lets a client speak s.
func (r *Rule) opens(s Service) bool {
	all := r.services()
	return slices.Contains(all, s) || s.Scheme != UDP && slices.Contains(all, Service{TCP, s.Port})
}

// closes reports whether the rule, as a deny rule, applies to s. It closes a port whatever is spoken there.
func (r *Rule) closes(s Service) bool {
	return (r.port == 0 || r.port == s.Port) && (r.scheme == "" || (r.scheme == UDP) == (s.Scheme == UDP))
}

func (r *Rule) format() string {
	host := string(r.name)
	switch {
	case r.prefix.IsValid():
		host = r.prefix.String()
		if r.prefix.IsSingleIP() {
			host = r.prefix.Addr().String()
		}
		if r.prefix.Addr().Is6() && (r.port != 0 || r.scheme != "") {
			host = "[" + host + "]"
		}
	case r.name == "":
		host = "**"
	case r.label.isSet():
		host = string(r.label.under(r.name))
	default:
		host = wildcardMarks[r.reach] + host
	}
	text := ruleFor(host, Service{r.scheme, r.port}) + r.path.String()
	if r.methods != nil {
		text = strings.Join(r.methods, ",") + " " + text
	}
	return text
}

// wildcardMarks has what a name starts with, by its reach.
var wildcardMarks = [...]string{
	children:                        "*.",
	children | descendants:          "**.",
	itself | children | descendants: ".",
}
