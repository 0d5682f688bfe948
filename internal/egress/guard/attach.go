package guard

import (
	"errors"
	"net/netip"
	"os"
	"sync/atomic"
	"time"

	"sbxd/bpf"
	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/daemon/hostnet"
	"sbxd/internal/egress/firewall"
	"sbxd/internal/egress/networkworker"
	"sbxd/internal/egress/relay"
	"sbxd/internal/policy"
	"sbxd/internal/sys/undo"
)

// Resolver is the name server for a sandbox's resolv.conf.
var Resolver = firewall.Resolver

// Network is a namespace that is to be connected to the host through a veth of ours, unless it is adopted.
type Network struct {
	Namespace *os.File
	Forwarded bool               // the workload has a network stack of its own, and is not in the namespace
	Adoption  *firewall.Adoption // nil unless another engine makes its links
	Access    Access
	PinDir    string        // on a bpffs, for the BPF maps; may be empty
	Preloaded bpf.Preloaded // may be nil
	Blocked   func(line string)
}

// attachment is the Guard at work in one namespace.
type attachment struct {
	firewall *firewall.Firewall
	worker   *networkworker.Manager
	record   func(audit.Record)
}

// Attach connects the namespace, with nothing open but what the policy allows. The workload must not run before
// AttachHooks has returned too. steps learns how to take it all away again, also after an error.
func (g *Guard) Attach(network Network, steps *undo.Stack) error {
	c := g.config
	a := &attachment{record: func(r audit.Record) {
		if line := g.journal.record(r); line != "" {
			network.Blocked(line)
		}
	}}
	explain, ask := c.OnDeny != api.Refuse, c.OnDeny == api.Ask
	var worker atomic.Pointer[networkworker.Manager]
	var err error
	a.firewall, err = firewall.Start(firewall.Config{
		ID: c.ID, UID: c.Caller.UID, Network: network.Namespace, Forwarded: network.Forwarded, Adoption: network.Adoption,
		Host:   hostnet.Host{RunDir: c.Paths.Run(), Admin: c.Admin},
		PinDir: network.PinDir, Preloaded: network.Preloaded, Policy: network.Access.Policy, Explain: explain, Ask: ask,
		Record: a.record, Notice: c.Notice,
		Resolve: func(names []policy.Name) []firewall.Resolution {
			if w := worker.Load(); w != nil {
				return w.Resolve(names)
			}
			return nil
		},
		InUse: func() []relay.Use {
			if w := worker.Load(); w != nil {
				return w.InUse()
			}
			return nil
		},
	}, steps)
	if err != nil {
		return err
	}
	return steps.Do("listeners", func() error {
		a.worker, err = networkworker.Listen(networkworker.Config{
			Sandbox: c.Name, Caller: c.Caller, Cgroup: c.Cgroup, Network: network.Namespace, Admin: c.Admin, Firewall: a.firewall,
			Explain: explain, Ask: ask, CA: g.ca, Keys: network.Access.keys, Notice: c.Notice,
			Record: func(r audit.Record) { a.record(a.firewall.NameRefusal(r)) },
		})
		if err == nil {
			worker.Store(a.worker)
			g.swap(a)
		}
		return err
	}, g.stop)
}

func (g *Guard) swap(next *attachment) (previous *attachment) {
	g.mu.Lock()
	defer g.mu.Unlock()
	previous, g.attached = g.attached, next
	return previous
}

func (g *Guard) current() *attachment {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.attached
}

// AttachHooks follows Attach, with the cgroup v2 directory of the workload's processes.
// If nested is set, the workload may make network namespaces.
func (g *Guard) AttachHooks(cgroup string, nested bool) error {
	f := g.current().firewall
	if nested {
		if err := f.AllowNesting(); err != nil {
			return err
		}
	}
	return f.AttachHooks(cgroup)
}

// AttachTap takes the place of AttachHooks for a VM. It returns a tap, and the addresses that the guest must use.
func (g *Guard) AttachTap() (*os.File, []netip.Addr, error) {
	f := g.current().firewall
	tap, err := f.AttachTap()
	return tap, f.Addrs(), err
}

// AttachStack takes the place of AttachHooks for a workload that administers its network namespace.
func (g *Guard) AttachStack(namespace *os.File, cgroup string) error {
	return g.current().firewall.AttachStack(namespace, cgroup)
}

// FollowLinks returns once every link of an adopted namespace that is up can be used.
func (g *Guard) FollowLinks() error { return g.current().firewall.FollowLinks() }

// Finish is for a workload that has ended. It waits, for a few seconds at most, until what the workload sent has left.
// Then it ends every connection, and returns once all are on record. The namespace stays closed.
func (g *Guard) Finish() error {
	const most = 5 * time.Second
	a := g.current()
	for deadline := time.Now().Add(most); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if !a.firewall.Uploading() && !a.worker.Uploading() {
			break
		}
	}
	return g.stop()
}

func (g *Guard) stop() error {
	a := g.swap(nil)
	if a == nil {
		return nil
	}
	return errors.Join(a.worker.Stop(), a.firewall.Stop())
}
