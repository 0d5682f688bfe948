package policy

import (
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// Range is a block of addresses that the address rules open or close on one port, or on all.
// A range for one port comes before one for all; those for the same port never overlap.
type Range struct {
	Prefix netip.Prefix
	UDP    bool
	Port   uint16 // zero for every port
	Open   bool
}

// Ranges flattens the address rules for the kernel. The reserved prefixes stay closed whatever the rules say.
func (p *Policy) Ranges(reserved []netip.Prefix) []Range {
	if !p.HasAddressRules() {
		return nil
	}
	return append(p.ranges(TCP, reserved), p.ranges(UDP, reserved)...)
}

func (p *Policy) ranges(scheme Scheme, reserved []netip.Prefix) []Range {
	opens := func(r *Rule) bool { return r.opensAddress(Service{scheme, r.port}) }
	allowed, ceiling := byPort(opens, p.allow), byPort(opens, p.bounds.ceiling)
	denied := byPort(func(r *Rule) bool { return r.closes(Service{scheme, r.port}) }, p.deny, p.bounds.deny)
	if slices.ContainsFunc(p.SingleAddresses(), nat64.Contains) {
		for port, prefixes := range denied {
			denied[port] = append(prefixes, throughNAT64(prefixes)...)
		}
	}
	var all []Range
	add := func(set *netipx.IPSet, port uint16, open bool) {
		for _, prefix := range set.Prefixes() {
			all = append(all, Range{prefix, scheme == UDP, port, open})
		}
	}
	never, allowedOnAll, ceilingOnAll := setOf(denied[0], reserved), openSet(allowed[0]), openSet(ceiling[0])
	everyPort := without(allowedOnAll, never)
	if p.bounds.limited {
		everyPort = both(everyPort, ceilingOnAll)
	}
	add(everyPort, 0, true)
	ports := slices.AppendSeq(slices.Collect(maps.Keys(allowed)), maps.Keys(ceiling))
	slices.Sort(ports)
	for _, port := range slices.Compact(ports) {
		open := openSet(allowed[port])
		if p.bounds.limited {
			open = both(either(open, allowedOnAll), either(openSet(ceiling[port]), ceilingOnAll))
		}
		add(without(open, never, setOf(denied[port]), everyPort), port, true)
	}
	for _, port := range slices.Sorted(maps.Keys(denied)) {
		add(both(setOf(denied[port]), everyPort), port, false)
	}
	return all
}

func byPort(accept func(*Rule) bool, indexes ...index) map[uint16][]netip.Prefix {
	ports := map[uint16][]netip.Prefix{}
	for _, x := range indexes {
		for prefix, rules := range x.addresses.rules {
			for _, r := range rules {
				if accept(r) {
					ports[r.port] = append(ports[r.port], prefix)
				}
			}
		}
	}
	return ports
}

func throughNAT64(prefixes []netip.Prefix) (mapped []netip.Prefix) {
	for _, prefix := range prefixes {
		if b := nat64.Addr().As16(); prefix.Addr().Is4() {
			copy(b[12:], prefix.Addr().AsSlice())
			mapped = append(mapped, netip.PrefixFrom(netip.AddrFrom16(b), nat64.Bits()+prefix.Bits()))
		}
	}
	return mapped
}

// openSet returns the allowed addresses, less the special ones that are not named singly.
func openSet(allowed []netip.Prefix) *netipx.IPSet {
	singles := slices.DeleteFunc(slices.Clone(allowed), func(p netip.Prefix) bool { return !p.IsSingleIP() })
	return either(without(setOf(allowed), setOf(specialRanges, []netip.Prefix{nat64})), setOf(singles))
}

func buildSet(fill func(*netipx.IPSetBuilder)) *netipx.IPSet {
	var b netipx.IPSetBuilder
	fill(&b)
	set, _ := b.IPSet() // it fails only for invalid prefixes
	return set
}

func setOf(lists ...[]netip.Prefix) *netipx.IPSet {
	return buildSet(func(b *netipx.IPSetBuilder) {
		for _, prefix := range slices.Concat(lists...) {
			b.AddPrefix(prefix)
		}
	})
}

func either(x, y *netipx.IPSet) *netipx.IPSet {
	return buildSet(func(b *netipx.IPSetBuilder) { b.AddSet(x); b.AddSet(y) })
}

func both(x, y *netipx.IPSet) *netipx.IPSet { return without(x, without(x, y)) }

func without(x *netipx.IPSet, excluded ...*netipx.IPSet) *netipx.IPSet {
	return buildSet(func(b *netipx.IPSetBuilder) {
		b.AddSet(x)
		for _, set := range excluded {
			b.RemoveSet(set)
		}
	})
}
