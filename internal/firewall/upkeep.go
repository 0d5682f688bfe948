package firewall

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"sbxd/bpf"
	"sbxd/internal/policy"
	"sbxd/internal/relay"
	"sbxd/internal/thread"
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
	_, hostErr := tendHost(f.nft, f.config)
	return errors.Join(err, hostErr)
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
	for _, conn := range f.relay.Conns() {
		live[site{bpf.Endpoint{AddrPort: conn.Wanted}, policy.Name(conn.Name)}] = true
	}
	for s := range live {
		f.grants.touch(string(s.name), s.endpoint.Addr(), now)
	}
	f.grants.expire(now)
	return nil
}

// cutForbidden ends the kernel lane's connections that the policy no longer lets pass unread.
func (f *Firewall) cutForbidden() error {
	flows, err := f.datapath.Flows()
	var cut []bpf.Flow
	for _, flow := range flows {
		route := f.decideConn(flow.Conn)
		f.mu.Lock()
		// Its neighbour on the address may have moved them both to the relay, and nftables drops it now.
		if route.Allow && !route.ByAddress && !f.grants.lane(f.policy, flow.Remote).InKernel() {
			route.Verdict = policy.Verdict{Reason: "its address has moved to the relay"}
		}
		f.mu.Unlock()
		if route.Allow {
			continue
		}
		if last, ok := f.datapath.EndFlow(flow); ok {
			f.events.record(false, last, route)
			cut = append(cut, flow)
		}
	}
	return errors.Join(err, f.abort(cut))
}

// abort tells the workload's sockets at once. Where the kernel cannot, their next packet is reset.
func (f *Firewall) abort(flows []bpf.Flow) error {
	return thread.InNetwork(f.config.Network, func() error {
		for _, flow := range flows {
			if flow.Remote.Protocol == bpf.TCP {
				_ = netlink.SocketDestroy(net.TCPAddrFromAddrPort(flow.Local), net.TCPAddrFromAddrPort(flow.Remote.AddrPort))
			}
		}
		return nil
	})
}

func (f *Firewall) uploading() bool {
	flows, _ := f.datapath.Flows() // if they cannot be read, there is nothing to wait for
	return slices.ContainsFunc(flows, func(flow bpf.Flow) bool { return flow.Answered && !flow.Flushed }) ||
		slices.ContainsFunc(f.relay.Conns(), func(c relay.Conn) bool { return c.Uploading })
}
