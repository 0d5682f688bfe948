package firewall

import (
	"errors"
	"slices"

	"sbxd/bpf"
	"sbxd/internal/daemon/hostnet"
	"sbxd/internal/policy"
)

// rerouted is the reason for cutting a connection of the kernel lane that would otherwise go round a VPN.
const rerouted policy.Reason = "the host's routing has changed"

// findDetour asks the host's routing which destinations the kernel lane must not serve.
func (f *Firewall) findDetour() hostnet.Detour {
	if f.proxy != nil {
		return hostnet.Detour{}
	}
	sandbox := hostnet.Sandbox{Netlink: f.link.host, Link: f.link.index, Addrs: f.link.addrs[:1], UID: f.config.UID}
	if f.link.forwardsIPv6 {
		sandbox.Addrs = f.link.addrs
	}
	return sandbox.Route()
}

// followRouting moves destinations to the lane that takes the user's own way. Unlike under a firewall that drops
// them, open connections cannot be left to go on.
func (f *Firewall) followRouting() error {
	detour := f.findDetour()
	f.mu.Lock()
	was := f.detour
	if slices.Equal(was.To, detour.To) {
		f.mu.Unlock()
		return nil
	}
	f.detour = detour
	f.grants.repickLanes()
	err := errors.Join(f.installRanges(), f.grants.commit(f.policy))
	if detour.Cause != was.Cause {
		f.noticeDetour()
	}
	if detour.Cause == "" && f.blockedBy == "" {
		f.config.Notice("the host routes forwarded packets like yours again, so new connections take the kernel lane")
	}
	f.mu.Unlock()
	return errors.Join(err, f.cutDetoured(detour))
}

func (f *Firewall) noticeDetour() {
	if f.detour.Cause != "" {
		f.config.Notice(f.detour.String() + ", which is slower and carries no UDP; `sbxd doctor` says more")
	}
}

func (f *Firewall) cutDetoured(detour hostnet.Detour) error {
	flows, err := f.datapath.Flows()
	for _, flow := range flows {
		closed := flow.Orphaned && flow.Flushed && flow.Remote.Protocol == bpf.TCP
		if !detour.Overlaps(single(flow.Remote.Addr())) {
			continue
		}
		if closed {
			f.events.end(flow)
			continue
		}
		route := f.decideFlow(flow)
		route.Verdict = policy.Verdict{Reason: rerouted}
		f.cut(flow, route)
	}
	return err
}
