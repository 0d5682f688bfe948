package firewall

import (
	"errors"
	"net/netip"
	"slices"

	"sbxd/bpf"
	"sbxd/internal/policy"
	"sbxd/nft"
)

func (f *Firewall) hasAddressRules() bool {
	return slices.ContainsFunc(f.policy.Rules().Allow, policy.Rule.ByAddress)
}

// installRanges writes the address rules to both locks. The caller holds f.mu, or is Start.
func (f *Firewall) installRanges() (err error) {
	reserved := f.link.reserved()
	if f.hasAddressRules() {
		if f.hostAddrs, err = f.link.hostAddrs(); err != nil {
			return err
		}
		for _, addr := range f.hostAddrs {
			reserved = append(reserved, single(addr))
		}
	}
	var first []bpf.Range
	var second []nft.Range
	add := func(prefix netip.Prefix, protocol bpf.Protocol, port uint16, lane bpf.Lane) {
		first = append(first, bpf.Range{Prefix: prefix, Protocol: protocol, Port: port, Lane: lane})
		if lane == bpf.Any || lane == bpf.Closed {
			second = append(second, nft.Range{Prefix: prefix, Protocol: uint8(protocol), Port: port, Open: lane == bpf.Any})
		}
	}
	for _, r := range f.policy.Ranges(reserved) {
		protocol := bpf.TCP
		if r.UDP {
			protocol = bpf.UDP
		}
		switch {
		case !r.Open:
			add(r.Prefix, protocol, r.Port, bpf.Closed)
		case r.Prefix.Addr().Is4() || f.link.forwardsIPv6:
			add(r.Prefix, protocol, r.Port, bpf.Any)
		case !r.UDP:
			add(r.Prefix, protocol, r.Port, bpf.Relay)
		}
	}
	// No packet from a sandbox reaches the host, so a rule that names one of its addresses is served by the relay.
	for _, addr := range f.policy.SingleAddresses() {
		if slices.Contains(f.hostAddrs, addr) {
			add(single(addr), bpf.TCP, 0, bpf.Relay)
		}
	}
	for _, addr := range f.link.addrs {
		add(single(addr), bpf.TCP, 0, bpf.Local)
	}
	if f.config.Explain {
		add(single(standIn), bpf.TCP, policy.WebTLS.Port, bpf.Relay)
		add(single(standIn), bpf.TCP, policy.WebPlain.Port, bpf.Relay)
	}
	return errors.Join(f.lock.Install(second), f.datapath.SetRanges(first))
}

// followHostAddrs keeps an address that the host has just been given out of the ranges. The caller holds f.mu.
func (f *Firewall) followHostAddrs() error {
	if !f.hasAddressRules() {
		return nil
	}
	addrs, err := f.link.hostAddrs()
	if err != nil || slices.Equal(addrs, f.hostAddrs) {
		return err
	}
	return f.installRanges()
}
