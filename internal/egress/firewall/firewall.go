// Package firewall is the kernel's part of one sandbox's way out: its veth, its grants, and the BPF filter and the
// nftables table that each enforce them.
//
// It takes a network namespace and a cgroup, and knows nothing of what runs in them. Start builds everything closed, and
// AttachHooks attaches the hooks to the cgroup. From then on, the network worker reports what names resolved to
// (lookup.go), which writes grants (grants.go), and asks where the relay may go (decide.go). The kernel reports what it
// did (events.go). Nothing here reads a packet.
package firewall

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"sbxd/bpf"
	"sbxd/internal/audit"
	"sbxd/internal/daemon/hostnet"
	"sbxd/internal/egress/relay"
	"sbxd/internal/egress/upstream"
	"sbxd/internal/policy"
	"sbxd/internal/sys/thread"
	"sbxd/internal/sys/undo"
	"sbxd/nft"
)

// Addresses that exist only inside a sandbox, all in hostnet.Virtual.
var (
	// Resolver is for the sandbox's resolv.conf. Any other address would do, because port 53 is always redirected.
	Resolver        = netip.MustParseAddr("198.19.255.53")
	sharedSynthetic = netip.MustParseAddr("198.19.255.1") // for refused names, so that the relay can explain
	// HostLoopback is the address of host.sbxd.internal.
	HostLoopback = netip.MustParseAddr("198.19.255.2")
)

// Config describes a sandbox to its firewall.
type Config struct {
	ID        string
	UID       int       // of the user, whose routes its packets are to take
	Network   *os.File  // its namespace
	Forwarded bool      // the workload is not in that namespace, but behind AttachTap or AttachStack
	Adoption  *Adoption // nil if that namespace is ours
	Host      hostnet.Host
	PinDir    string        // on a bpffs, for the maps; may be empty
	Preloaded bpf.Preloaded // may be nil
	Policy    *policy.Policy
	Explain   bool // refused names lead to the relay, which answers with a 403
	Ask       bool // the relay first waits for the user to allow them; it needs Explain
	Record    func(audit.Record)
	Notice    func(string)
	InUse     func() []relay.Use               // what the relay's connections depend on
	Resolve   func([]policy.Name) []Resolution // has the network worker look names up, for an Adoption
}

// Firewall guards one network namespace.
type Firewall struct {
	config    Config
	link      *link
	adopted   *adopted // nil if the namespace is ours
	guesses   guesses
	datapath  *bpf.Datapath
	proxy     *upstream.Proxy // nil if there is none
	synthetic *syntheticAddrs
	sockets   sockets
	events    *reporter
	stop      func() error

	granting sync.Mutex // held while a lookup adds grants and makes room for them; it is taken before mu

	mu          sync.Mutex
	policy      *policy.Policy
	nft         *nft.Conn
	table       *nft.SandboxTable
	grants      *grants
	hostAddrs   []netip.Addr // as the ranges last saw them
	staleRanges bool         // the last change of them failed
	tableSeen   uint32       // the ruleset's generation when the table was last found whole
	blockedBy   string       // what drops forwarded traffic, if anything does
	detour      hostnet.Detour
}

// Start connects the namespace to the host, with nothing granted but the policy's address rules.
// steps learns how to take it all away again, also after an error.
func Start(config Config, steps *undo.Stack) (*Firewall, error) {
	admin := config.Host.Admin
	f := &Firewall{
		config: config, policy: config.Policy, synthetic: newSyntheticAddrs(), sockets: sockets{namespace: config.Network},
		proxy: upstream.New(admin.UpstreamProxy, admin.NoProxy),
	}
	if config.Adoption != nil {
		return f, f.startAdopted(steps)
	}
	var parallel errgroup.Group
	parallel.Go(func() error { return steps.Do("bpf", f.load, func() error { return f.datapath.Close() }) })
	parallel.Go(func() error { return f.startLink(steps) })
	if err := parallel.Wait(); err != nil {
		return nil, err
	}
	f.grants = newGrants(f.datapath, f.table, f.forwards)
	raise := f.link.raise
	if config.Forwarded {
		raise = f.link.raiseBetween
	}
	return f, steps.DoAll(
		undo.Step{Name: "gate", Do: func() error { return f.datapath.AttachGate(f.link.host, f.link.index) }},
		undo.Step{Name: "ranges", Do: f.installRanges},
		// The sandbox's end of the link comes up only now, when both filters are in place.
		undo.Step{Name: "routes", Do: raise},
		undo.Step{Name: "events", Do: f.watch, Release: f.Stop})
}

func (f *Firewall) load() (err error) {
	load := bpf.Load
	if f.config.Preloaded != nil {
		load = f.config.Preloaded.Use
	}
	f.datapath, err = load()
	if err != nil || f.config.PinDir == "" {
		return err
	}
	if err := f.datapath.Pin(f.config.PinDir); err != nil {
		return errors.Join(err, f.datapath.Close())
	}
	return nil
}

func (f *Firewall) startLink(steps *undo.Stack) error {
	id := f.config.ID
	err := steps.DoAll(
		undo.Step{
			Name: "nftables", Do: func() (err error) { f.nft, err = nft.Dial(); return err },
			Release: func() error { return errors.Join(f.nft.RemoveSandboxTable(id), f.nft.Close()) },
		},
		undo.Step{
			Name: "veth", Do: func() (err error) { f.link, err = newLink(id, f.config.UID, f.config.Network); return err },
			Release: func() error { return f.link.remove() },
		},
		undo.Step{Name: "forwarding", Do: func() (err error) { f.blockedBy, err = f.config.Host.Prepare(f.nft); return err }},
		undo.Step{Name: "address", Do: func() error { return f.link.claimAddress(f.config.Host) }})
	if err != nil {
		return err
	}
	f.table = f.nft.NewSandboxTable(id, hostnet.LinkName(id), f.link.addrs)
	f.detour = f.findDetour()
	return nil
}

// watch starts to read the kernel's events, and to reconcile.
func (f *Firewall) watch() error {
	f.events = startReporter(f)
	f.noticeLane()
	f.noticeDetour()
	for _, line := range f.policy.HostAliasWarnings(f.policy.Rules().Allow) {
		f.config.Notice(line)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var reconciling sync.WaitGroup
	reconciling.Go(func() { f.reconcileUntil(ctx) })
	if f.adopted != nil {
		report := func(err error) {
			if err != nil && ctx.Err() == nil {
				slog.Error("follow the container's network", "err", err)
			}
		}
		context.AfterFunc(ctx, func() { f.adopted.changes.Close() })
		reconciling.Go(func() { f.followEngine(report) })
		reconciling.Go(func() { f.judgeCallers(ctx, report) })
	}
	f.stop = sync.OnceValue(func() error {
		cancel()
		reconciling.Wait()
		return errors.Join(f.events.stop(), f.sockets.close())
	})
	return nil
}

// AttachHooks attaches the hooks to the cgroup v2 directory that holds the sandbox's processes.
func (f *Firewall) AttachHooks(cgroup string) error { return f.datapath.AttachHooks(cgroup) }

// AllowNesting has the hooks leave alone the network namespaces that the workload makes.
func (f *Firewall) AllowNesting() error {
	cookie, err := cookieOf(f.config.Network)
	if err != nil {
		return err
	}
	return f.datapath.SetHome(cookie)
}

func cookieOf(namespace *os.File) (cookie uint64, err error) {
	err = thread.InNetwork(namespace, func() error {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		cookie, err = unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
		return os.NewSyscallError("identify the network namespace", err)
	})
	return cookie, err
}

// Forwarded reports whether the workload has a network stack of its own.
func (f *Firewall) Forwarded() bool { return f.config.Forwarded }

// Addrs returns the sandbox's own addresses: IPv4, then IPv6 if the kernel has it.
func (f *Firewall) Addrs() []netip.Addr { return f.link.addrs }

// Policy returns the policy in force.
func (f *Firewall) Policy() *policy.Policy {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.policy
}

// SetPolicy applies another policy to the names already looked up, and cuts the kernel lane's connections that it
// forbids. It calls inForce as soon as its decisions follow the new policy, which is before the slow part.
func (f *Firewall) SetPolicy(p *policy.Policy, inForce func()) error {
	f.mu.Lock()
	sameRanges := p.SameRanges(f.policy) && !f.staleRanges && f.adopted == nil // whose peers may have changed
	f.policy = p
	f.grants.reevaluate(func(l *lease) []policy.Opening { return f.openingsAt(l.name, l.aliases, l.addr, false).openings })
	err := f.grants.commit(p)
	f.mu.Unlock()
	err = errors.Join(err, f.cutForbidden())
	inForce()
	if sameRanges {
		return err
	}
	// Many ranges take a while, so the cut did not wait for them. It is made again for what has begun meanwhile.
	f.mu.Lock()
	rangesErr := f.installRanges()
	if f.adopted != nil {
		err = errors.Join(err, f.cutCallers())
	}
	f.mu.Unlock()
	if f.adopted != nil {
		err = errors.Join(err, f.grantHostsFile())
	}
	return errors.Join(err, rangesErr, f.cutForbidden())
}

// Stop ends every connection of the kernel lane, and returns once all are on record. Both filters stay in place.
func (f *Firewall) Stop() error { return f.stop() }

// Remove removes what the firewall of the sandbox id may have left. Its processes must be gone.
func Remove(id string) error {
	conn, err := nft.Dial()
	if err != nil {
		return removeLink(id) // without nftables, no table was made
	}
	defer conn.Close()
	return errors.Join(removeLink(id), conn.RemoveSandboxTable(id))
}
