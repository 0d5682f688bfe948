package firewall

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"time"

	"sbxd/bpf"
	"sbxd/internal/daemon/hostnet"
	"sbxd/internal/egress/relay"
	"sbxd/internal/policy"
	"sbxd/nft"
)

const (
	sweepEvery = 10 * time.Second
	// longestPause is more than TCP's longest wait before it retransmits, and the life of a UDP entry in conntrack.
	longestPause = 3 * time.Minute
	// longestIdle is for a workload whose sockets are out of sight. It is the life of a TCP entry in conntrack.
	longestIdle = 5 * 24 * time.Hour
)

// reconcileUntil repairs what others have changed, and removes what has expired. It is all the work that an idle sandbox causes.
func (f *Firewall) reconcileUntil(ctx context.Context) {
	if f.adopted != nil {
		f.reconcileAdopted(ctx)
		return
	}
	ticker := time.NewTicker(hostnet.ReconcileEvery)
	defer ticker.Stop()
	var host *nft.Conn // not f.nft, since lookups and changes of rules must not wait for another firewall
	defer func() {
		if host != nil {
			host.Close()
		}
	}()
	rulesChanged, stopWatching, err := hostnet.WatchRules()
	if err != nil {
		slog.Error("reconcile the firewall", "err", err)
	}
	defer stopWatching()
	for swept := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-rulesChanged: // a VPN that comes up must not wait for another firewall
			if err := f.followRouting(); err != nil {
				slog.Error("follow the host's routing rules", "err", err)
			}
			continue
		}
		var err error
		if host == nil {
			host, err = nft.Dial()
		}
		if err == nil {
			err = errors.Join(f.reconcile(host), f.events.reportLost())
		}
		err = errors.Join(err, f.followRouting())
		if time.Since(swept) >= sweepEvery {
			swept = time.Now()
			err = errors.Join(err, f.sweep(swept))
		}
		if err != nil {
			slog.Error("reconcile the firewall", "err", err)
		}
	}
}

// reconcileAdopted leaves the host's network to the engine. Nobody but the engine can change the namespace's.
func (f *Firewall) reconcileAdopted(ctx context.Context) {
	for ticks := time.Tick(sweepEvery); ; {
		select {
		case <-ctx.Done():
			return
		case now := <-ticks:
			f.mu.Lock()
			err := errors.Join(f.repairTable(), f.followHostAddrs())
			f.mu.Unlock()
			if err := errors.Join(err, f.sweepAdopted(now), f.sweep(now), f.events.reportLost()); err != nil && ctx.Err() == nil {
				slog.Error("reconcile the firewall", "err", err)
			}
		}
	}
}

func (f *Firewall) reconcile(host *nft.Conn) error {
	f.mu.Lock()
	err := errors.Join(f.repairTable(), f.followHostAddrs())
	f.mu.Unlock()
	blockedBy, hostErr := f.config.Host.Reconcile(host)
	f.mu.Lock()
	defer f.mu.Unlock()
	if hostErr != nil && blockedBy == "" {
		blockedBy = f.blockedBy
	}
	return errors.Join(err, hostErr, f.followHost(blockedBy))
}

// repairTable looks at the table only if the ruleset has changed: that look walks every sandbox's table.
func (f *Firewall) repairTable() error {
	generation, err := f.nft.Generation()
	if err == nil && generation == f.tableSeen {
		return nil
	}
	if err = errors.Join(err, f.table.Repair()); err == nil {
		f.tableSeen = generation
	}
	return err
}

func (f *Firewall) sweep(now time.Time) error {
	inUse := f.config.InUse()
	f.mu.Lock()
	flows, err := f.expireGrants(now, inUse)
	err = errors.Join(err, f.grants.commit(f.policy))
	f.mu.Unlock()
	for _, flow := range flows {
		udp := flow.Remote.Protocol == bpf.UDP
		silent := now.Sub(flow.Last) > longestPause
		vanished := f.config.Forwarded && now.Sub(flow.Last) > longestIdle
		if vanished || flow.Orphaned && (udp || !flow.Answered) || silent && (udp || flow.Orphaned || !flow.Answered) {
			f.events.end(flow)
		}
	}
	return errors.Join(err, f.datapath.ForgetOwners(now.Add(-longestPause)))
}

// expireGrants keeps the leases of live connections, and returns the kernel lane's flows. The caller holds f.mu, and commits.
func (f *Firewall) expireGrants(now time.Time, inUse []relay.Use) ([]bpf.Flow, error) {
	flows, err := f.datapath.Flows()
	if err != nil {
		return nil, err
	}
	live := map[site]bool{}
	for _, flow := range flows {
		live[site{flow.Remote, policy.Name(flow.Name)}] = true
	}
	for _, use := range inUse {
		live[site{bpf.Endpoint{AddrPort: netip.AddrPortFrom(use.Addr, 0)}, policy.Name(use.Name)}] = true
	}
	for s := range live {
		f.grants.touch(string(s.name), s.endpoint.Addr(), now)
	}
	f.grants.expire(now)
	f.grants.drain(flows)
	return flows, nil
}
