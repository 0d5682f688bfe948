package firewall

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"time"

	"sbxd/bpf"
	"sbxd/internal/policy"
)

const (
	repairEvery = 500 * time.Millisecond
	sweepEvery  = 10 * time.Second
	// longestPause is more than TCP's longest wait before it retransmits, and the life of a UDP entry in conntrack.
	longestPause = 3 * time.Minute
)

// keep mends what others break, and clears away what has run out.
func (f *Firewall) keep(ctx context.Context) {
	repair, sweep := time.NewTicker(repairEvery), time.NewTicker(sweepEvery)
	defer repair.Stop()
	defer sweep.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return
		case <-repair.C:
			err = errors.Join(f.repair(), f.events.reportLost())
		case now := <-sweep.C:
			err = f.sweep(now)
		}
		if err != nil {
			slog.Error("firewall upkeep", "err", err)
		}
	}
}

func (f *Firewall) repair() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := errors.Join(f.lock.Repair(), f.followHostAddrs())
	blockedBy, hostErr := tendHost(f.nft, f.config)
	if hostErr != nil && blockedBy == "" {
		blockedBy = f.blockedBy
	}
	return errors.Join(err, hostErr, f.followHost(blockedBy))
}

func (f *Firewall) sweep(now time.Time) error {
	flows, err := f.datapath.Flows()
	for _, flow := range flows {
		udp := flow.Remote.Protocol == bpf.UDP
		silent := now.Sub(flow.Last) > longestPause
		if flow.Orphaned && (udp || !flow.Answered) || silent && (udp || flow.Orphaned || !flow.Answered) {
			f.events.end(flow)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return errors.Join(err, f.datapath.ForgetOwners(now.Add(-longestPause)), f.expireGrants(now), f.grants.commit(f.policy))
}

// expireGrants spares the leases of live connections. The caller holds f.mu, and commits.
func (f *Firewall) expireGrants(now time.Time) error {
	flows, err := f.datapath.Flows()
	if err != nil {
		return err
	}
	live := map[site]bool{}
	for _, flow := range flows {
		live[site{flow.Remote, policy.Name(flow.Name)}] = true
	}
	for name, addr := range f.relay.InUse() {
		live[site{bpf.Endpoint{AddrPort: netip.AddrPortFrom(addr, 0)}, policy.Name(name)}] = true
	}
	for s := range live {
		f.grants.touch(string(s.name), s.endpoint.Addr(), now)
	}
	f.grants.expire(now)
	f.grants.drain(flows)
	return nil
}
