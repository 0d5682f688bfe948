package policy

import (
	"cmp"
	"net/netip"
	"slices"
)

// specialRanges are never opened by a DNS answer, or by a range that merely contains them.
var specialRanges = prefixes(
	"0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3", // this network, loopback, link-local, multicast and above
	"::/96", "::ffff:0:0/96", "fe80::/10", "ff00::/8",
	"100.100.100.200/32",                                                 // Alibaba Cloud's metadata
	"168.63.129.16/32",                                                   // Azure's WireServer
	"192.0.0.0/24",                                                       // protocol assignments, among them Oracle Cloud's metadata
	"fd00:ec2::/64",                                                      // AWS's metadata and its neighbours
	"fd20:ce::254/128",                                                   // Google Cloud's metadata
	"fd00:c1::a9fe:a9fe/128", "fd00:a9fe:a9fe::1/128", "fd00:42::42/128", // Oracle Cloud's, Linode's, Scaleway's
)

var privateRanges = prefixes("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7", "fec0::/10", "64:ff9b:1::/48")

// nat64 addresses lead to the IPv4 address in their last four bytes.
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

func prefixes(texts ...string) []netip.Prefix {
	all := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		all[i] = netip.MustParsePrefix(text)
	}
	return all
}

func within(ranges []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// target returns the address that traffic to addr ends up at.
func target(addr netip.Addr) netip.Addr {
	if nat64.Contains(addr) {
		b := addr.As16()
		return netip.AddrFrom4([4]byte(b[12:]))
	}
	return addr.Unmap()
}

// addressIndex finds the rules that cover an address with one lookup for each length of prefix in use.
type addressIndex struct {
	rules   map[netip.Prefix][]*Rule
	lengths []int
}

func (x *addressIndex) add(r *Rule) {
	if x.rules == nil {
		x.rules = map[netip.Prefix][]*Rule{}
	}
	x.rules[r.prefix] = append(x.rules[r.prefix], r)
	if i, found := slices.BinarySearch(x.lengths, r.prefix.Bits()); !found {
		x.lengths = slices.Insert(x.lengths, i, r.prefix.Bits())
	}
}

// find returns the narrowest rule that covers addr and is accepted, or nil.
func (x *addressIndex) find(addr netip.Addr, accept func(*Rule) bool) *Rule {
	for _, bits := range slices.Backward(x.lengths) {
		prefix, _ := addr.Prefix(bits) // too long for IPv4: the zero prefix matches nothing
		if i := slices.IndexFunc(x.rules[prefix], accept); i >= 0 {
			return x.rules[prefix][i]
		}
	}
	return nil
}

// opensAddress reports whether the rule, as an allow rule for addresses, opens s.
func (r *Rule) opensAddress(s Service) bool {
	return (r.port == 0 || r.port == s.Port) && (r.scheme == UDP) == (s.Scheme == UDP)
}

// openingAddress returns the allow rule for s at addr, or nil. A special address must be named singly.
func (x *index) openingAddress(addr netip.Addr, s Service, special bool) *Rule {
	return x.addresses.find(addr, func(r *Rule) bool { return r.opensAddress(s) && (!special || r.prefix.IsSingleIP()) })
}

// closingAddress returns the deny rule for s at addr, or at where addr leads, or nil.
func (x *index) closingAddress(addr netip.Addr, s Service) *Rule {
	closes := func(r *Rule) bool { return r.closes(s) }
	return cmp.Or(x.addresses.find(addr, closes), x.addresses.find(target(addr), closes))
}
