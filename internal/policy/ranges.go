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

// SameRanges reports whether both policies have the same address rules.
func (p *Policy) SameRanges(other *Policy) bool {
	same := func(a, b index) bool {
		return maps.EqualFunc(a.addresses.rules, b.addresses.rules, func(a, b []*Rule) bool {
			return slices.EqualFunc(a, b, func(a, b *Rule) bool { return a.text == b.text })
		})
	}
	return same(p.allow, other.allow) && same(p.deny, other.deny) && p.bounds.limited == other.bounds.limited &&
		same(p.bounds.ceiling, other.bounds.ceiling) && same(p.bounds.deny, other.bounds.deny)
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
	add := func(set addressSet, port uint16, open bool) {
		for _, r := range set {
			for _, prefix := range r.Prefixes() {
				all = append(all, Range{prefix, scheme == UDP, port, open})
			}
		}
	}
	special := setOf(specialRanges, []netip.Prefix{nat64})
	// openSet returns the allowed addresses, less the special ones that are not named singly.
	openSet := func(allowed []netip.Prefix) addressSet {
		singles := slices.DeleteFunc(slices.Clone(allowed), func(p netip.Prefix) bool { return !p.IsSingleIP() })
		return setOf(allowed).without(special).with(setOf(singles))
	}
	never, allowedOnAll, ceilingOnAll := setOf(denied[0], reserved), openSet(allowed[0]), openSet(ceiling[0])
	everyPort := allowedOnAll.without(never)
	if p.bounds.limited {
		everyPort = everyPort.within(ceilingOnAll)
	}
	add(everyPort, 0, true)
	ports := slices.AppendSeq(slices.Collect(maps.Keys(allowed)), maps.Keys(ceiling))
	slices.Sort(ports)
	for _, port := range slices.Compact(ports) {
		open := openSet(allowed[port])
		if p.bounds.limited {
			onPort := openSet(ceiling[port])
			open = open.within(ceilingOnAll).with(open.within(onPort)).with(onPort.within(allowedOnAll))
		}
		add(open.without(never).without(setOf(denied[port])).without(everyPort), port, true)
	}
	for _, port := range slices.Sorted(maps.Keys(denied)) {
		add(setOf(denied[port]).within(everyPort), port, false)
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

// addressSet is sorted, and its ranges are apart. Taking a large set from a small one costs little.
type addressSet []netipx.IPRange

func newSet(fill func(*netipx.IPSetBuilder)) addressSet {
	var b netipx.IPSetBuilder
	fill(&b)
	set, _ := b.IPSet() // it fails only for invalid ranges
	return set.Ranges()
}

func setOf(lists ...[]netip.Prefix) addressSet {
	return newSet(func(b *netipx.IPSetBuilder) {
		for _, prefix := range slices.Concat(lists...) {
			b.AddPrefix(prefix)
		}
	})
}

func (x addressSet) with(y addressSet) addressSet {
	return newSet(func(b *netipx.IPSetBuilder) {
		for _, r := range slices.Concat(x, y) {
			b.AddRange(r)
		}
	})
}

func (x addressSet) within(y addressSet) addressSet { return x.without(x.without(y)) }

func (x addressSet) without(y addressSet) (left addressSet) {
	for _, r := range x {
		i, _ := slices.BinarySearchFunc(y, r.From(), func(hole netipx.IPRange, from netip.Addr) int { return hole.To().Compare(from) })
		for ; r.IsValid() && i < len(y) && y[i].Overlaps(r); i++ {
			if before := netipx.IPRangeFrom(r.From(), y[i].From().Prev()); before.IsValid() {
				left = append(left, before)
			}
			r = netipx.IPRangeFrom(y[i].To().Next(), r.To())
		}
		if r.IsValid() {
			left = append(left, r)
		}
	}
	return left
}
