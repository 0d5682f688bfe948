package firewall

import (
	"errors"
	"net/netip"
	"slices"

	"sbxd/bpf"
	"sbxd/internal/policy"
	"sbxd/nft"
)

// installRanges writes the address rules to both filters. The caller holds f.mu, or is Start.
func (f *Firewall) installRanges() error {
	err := f.writeRanges()
	f.staleRanges = err != nil
	return err
}

func (f *Firewall) writeRanges() (err error) {
	reserved := f.link.reserved()
	if f.policy.HasAddressRules() {
		if f.hostAddrs, err = f.link.hostAddrs(); err != nil {
			return err
		}
		for _, addr := range f.hostAddrs {
			reserved = append(reserved, single(addr))
		}
	}
	if f.adopted != nil {
		reserved = append(reserved, f.unnamedPeers()...)
	}
	var forBPF []bpf.Range
	var forTable []nft.Range
	add := func(prefix netip.Prefix, protocol bpf.Protocol, port uint16, lane bpf.Lane) {
		forBPF = append(forBPF, bpf.Range{Prefix: prefix, Protocol: protocol, Port: port, Lane: lane})
	}
	ranges := f.policy.Ranges(append(reserved, syntheticRange))
	if f.adopted != nil {
		if err := f.admit(ranges); err != nil {
			return err
		}
	}
	for _, r := range ranges {
		protocol := bpf.TCP
		if r.UDP {
			protocol = bpf.UDP
		}
		if f.couldForward(r.Prefix.Addr()) { // also while another firewall is in the way, for connections that are open
			forTable = append(forTable, nft.Range{Prefix: r.Prefix, Protocol: uint8(protocol), Port: r.Port, Open: r.Open})
		}
		switch {
		case !r.Open:
			add(r.Prefix, protocol, r.Port, bpf.Closed)
		case f.forwardsAll(r.Prefix):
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
		add(single(sharedSynthetic), bpf.TCP, policy.WebTLS.Port, bpf.Relay)
		add(single(sharedSynthetic), bpf.TCP, policy.WebPlain.Port, bpf.Relay)
	}
	if f.proxy != nil {
		add(syntheticRange, bpf.TCP, 0, bpf.Relay)
	}
	if f.config.Ask { // whatever has no lane of its own may become a question
		add(netip.PrefixFrom(netip.IPv6Unspecified(), 0), bpf.TCP, 0, bpf.Relay)
	}
	return errors.Join(f.table.Install(forTable), f.datapath.SetRanges(forBPF))
}

// followHostAddrs keeps an address that the host has just been given out of the ranges. The caller holds f.mu.
// It also repeats a change of the ranges that has failed.
func (f *Firewall) followHostAddrs() error {
	if f.staleRanges {
		return f.installRanges()
	}
	if !f.policy.HasAddressRules() {
		return nil
	}
	addrs, err := f.link.hostAddrs()
	if err != nil || slices.Equal(addrs, f.hostAddrs) {
		return err
	}
	return f.installRanges()
}
