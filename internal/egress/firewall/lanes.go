package firewall

import (
	"errors"
	"fmt"
	"net/netip"
)

// noUDP is why a datagram that a rule allows is refused all the same.
const noUDP = "UDP cannot take the relay"

// forwards reports whether the kernel lane can reach addr. The caller holds f.mu.
func (f *Firewall) forwards(addr netip.Addr) bool { return f.forwardsAll(single(addr)) }

func (f *Firewall) forwardsAll(to netip.Prefix) bool {
	return f.blockedBy == "" && f.couldForward(to.Addr()) && !f.detour.Overlaps(to)
}

// couldForward is forwards but for another firewall, which may come and go.
func (f *Firewall) couldForward(addr netip.Addr) bool {
	return (f.proxy == nil || f.isPeer(addr)) && addr != HostLoopback && (addr.Is4() || f.link.forwardsIPv6)
}

// noticeLane says why everything takes the relay, if it does.
func (f *Firewall) noticeLane() {
	const cost = "so all connections take the relay, which is slower and carries no UDP"
	if f.proxy != nil {
		f.config.Notice(fmt.Sprintf("this host uses the upstream proxy %s, %s", f.proxy, cost))
	} else if f.blockedBy != "" {
		f.config.Notice(fmt.Sprintf("forwarding is blocked by %s, %s; `sbxd doctor` says more", f.blockedBy, cost))
	}
}

// followHost moves new connections to the lane that works now. Open ones are left to go on if they can, since most
// firewalls let those through. The caller holds f.mu.
func (f *Firewall) followHost(blockedBy string) error {
	was := f.blockedBy
	if f.blockedBy = blockedBy; (was == "") == (blockedBy == "") || f.proxy != nil {
		return nil
	}
	f.grants.repickLanes()
	err := errors.Join(f.installRanges(), f.grants.commit(f.policy))
	if f.noticeLane(); blockedBy == "" {
		f.config.Notice("forwarding works again, so new connections take the kernel lane")
	}
	return err
}
