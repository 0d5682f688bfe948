// Package firewall is one sandbox's way out: its veth, its grants, and the four mechanisms that enforce them.
//
// It takes a network namespace and a cgroup, and knows nothing of what runs in them. Start builds everything in
// the namespace, closed; Guard attaches the hooks to the cgroup. From then on, lookups (lookup.go) write grants
// (grants.go), the relay asks where it may go (router.go), and the kernel reports what it did (events.go).
package firewall

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"sbxd/bpf"
	"sbxd/dnsguard"
	"sbxd/internal/audit"
	"sbxd/internal/config"
	"sbxd/internal/policy"
	"sbxd/internal/relay"
	"sbxd/internal/thread"
	"sbxd/internal/undo"
	"sbxd/internal/upstream"
	"sbxd/nft"
)

// Addresses that exist only inside a sandbox. They are from the benchmarking range, where no real host is.
var (
	// Resolver is for the sandbox's resolv.conf. Any other address would do: port 53 is always steered.
	Resolver     = netip.MustParseAddr("198.19.255.53")
	standIn      = netip.MustParseAddr("198.19.255.1") // for refused names, so that the relay can explain
	hostLoopback = netip.MustParseAddr("198.19.255.2")
	virtualRange = netip.MustParsePrefix("198.19.255.0/24")
)

// Config describes a sandbox to its firewall.
type Config struct {
	ID, Name    string
	Network     *os.File  // its namespace
	RunDir      string    // the installation's, for what is host-wide
	PinDir      string    // on a bpffs, for the maps; may be empty
	Spare       bpf.Spare // may be nil
	Admin       config.Config
	Policy      *policy.Policy
	Explain     bool // refuse with a 403 where that is possible
	Ask         bool // before that, wait for the user to allow it
	Record      func(audit.Record)
	Notice      func(string)
	Certificate func(name string) (*tls.Certificate, error)
	Keys        relay.Keys
}

// Firewall guards one sandbox.
type Firewall struct {
	config   Config
	link     *link
	datapath *bpf.Datapath
	resolver *dnsguard.Resolver
	dns      *dnsguard.Server
	relay    *relay.Relay
	proxy    *upstream.Proxy // nil if there is none
	standIns *standIns
	sockets  sockets
	events   *reporter
	stopped  sync.Once
	stopKeep func()

	mu          sync.Mutex
	policy      *policy.Policy
	nft         *nft.Conn
	lock        *nft.Lock
	grants      *grants
	hostAddrs   []netip.Addr // as the ranges last saw them
	staleRanges bool         // the last change of them failed
	lockSeen    uint32       // the ruleset's generation when the lock was last found whole
	blockedBy   string       // what drops forwarded traffic, if anything does
}

// Start connects the namespace to the host, with nothing granted but the policy's address rules.
// steps learns how to take it all away again, also after an error.
func Start(config Config, steps *undo.Stack) (*Firewall, error) {
	if config.Explain = config.Explain || config.Ask; config.Notice == nil {
		config.Notice = func(string) {}
	}
	f := &Firewall{
		config: config, policy: config.Policy, standIns: newStandIns(), sockets: sockets{namespace: config.Network},
		resolver: dnsguard.NewResolver("/etc/resolv.conf", "/etc/hosts", config.Admin.DNS...),
		proxy:    upstream.New(config.Admin.UpstreamProxy, config.Admin.NoProxy),
	}
	var parallel errgroup.Group
	parallel.Go(func() error {
		return steps.Do("bpf", f.load, func() error { return f.datapath.Close() })
	})
	parallel.Go(func() error { return f.startLink(steps) })
	if err := parallel.Wait(); err != nil {
		return nil, err
	}
	if err := steps.Do("gate", func() error { return f.datapath.AttachGate(f.link.host, f.link.index) }, nil); err != nil {
		return nil, err
	}
	f.grants = newGrants(f.datapath, f.lock, f.forwards)
	if err := steps.Do("ranges", f.installRanges, nil); err != nil {
		return nil, err
	}
	// Only now, with both locks shut, does the sandbox's end of the link come up.
	if err := steps.Do("routes", f.link.raise, nil); err != nil {
		return nil, err
	}
	if err := steps.Do("listeners", f.serve, f.Stop); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *Firewall) load() (err error) {
	load := bpf.Load
	if f.config.Spare != nil {
		load = f.config.Spare.Use
	}
	if f.datapath, err = load(); err != nil || f.config.PinDir == "" {
		return err
	}
	if err := f.datapath.Pin(f.config.PinDir); err != nil {
		return errors.Join(err, f.datapath.Close())
	}
	return nil
}

func (f *Firewall) startLink(steps *undo.Stack) error {
	id := f.config.ID
	err := steps.Do("nftables", func() (err error) { f.nft, err = nft.Dial(); return err },
		func() error { return errors.Join(f.nft.RemoveLock(id), f.nft.Close()) })
	if err != nil {
		return err
	}
	err = steps.Do("veth", func() (err error) { f.link, err = newLink(f.config); return err },
		func() error { return f.link.remove() })
	if err != nil {
		return err
	}
	// The link comes first: while it exists, nobody takes the host-wide state away.
	if err := steps.Do("forwarding", func() (err error) { f.blockedBy, err = tendHost(f.nft, f.config); return err }, nil); err != nil {
		return err
	}
	if err := steps.Do("address", f.link.claimAddress, nil); err != nil {
		return err
	}
	f.lock = f.nft.NewLock(id, linkName(id), f.link.addrs)
	return nil
}

// Guard attaches the hooks to the cgroup v2 directory that holds the sandbox's processes.
func (f *Firewall) Guard(cgroup string) error { return f.datapath.AttachHooks(cgroup) }

// serve opens the listeners inside the sandbox's namespace, so the host has no open port.
func (f *Firewall) serve() error {
	var (
		relays  []*net.TCPListener
		packets []net.PacketConn
		streams []net.Listener
	)
	err := thread.InNetwork(f.config.Network, func() error {
		for _, loopback := range f.link.loopbacks() {
			dnsAddr := netip.AddrPortFrom(loopback, bpf.DNSPort)
			forRelay, err1 := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopback, bpf.RelayPort)))
			stream, err2 := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(dnsAddr))
			packet, err3 := net.ListenUDP("udp", net.UDPAddrFromAddrPort(dnsAddr))
			if err := errors.Join(err1, err2, err3); err != nil {
				return fmt.Errorf("listen inside the sandbox: %w", err)
			}
			relays, streams, packets = append(relays, forRelay), append(streams, stream), append(packets, packet)
		}
		return os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	})
	if err != nil {
		return err
	}
	if f.dns, err = dnsguard.Serve(f.resolver, judge{f}, packets, streams); err != nil {
		return err
	}
	f.relay = relay.Serve(relay.Config{
		Sandbox: f.config.Name, Router: router{f}, Record: f.config.Record,
		Explain: f.config.Explain, Certificate: f.config.Certificate, Keys: f.config.Keys,
		Ask: f.config.Ask, Notice: f.config.Notice, Proxy: f.proxy,
	}, relays)
	f.events = startReporter(f)
	f.noticeLane()
	ctx, cancel := context.WithCancel(context.Background())
	var keeping sync.WaitGroup
	keeping.Go(func() { f.keep(ctx) })
	f.stopKeep = func() { cancel(); keeping.Wait() }
	return nil
}

// Policy returns the policy in force.
func (f *Firewall) Policy() *policy.Policy {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.policy
}

// SetPolicy applies another policy to the names already looked up, and cuts the connections that it forbids.
func (f *Firewall) SetPolicy(p *policy.Policy) error {
	f.mu.Lock()
	sameRanges := p.SameRanges(f.policy) && !f.staleRanges
	f.policy = p
	f.grants.readmit(func(l *lease) []policy.Opening { return f.admit(l.name, l.aliases, l.addr, false).openings })
	err := f.grants.commit(p)
	f.mu.Unlock()
	f.relay.Recheck()
	if err = errors.Join(err, f.cutForbidden()); sameRanges {
		return err
	}
	// Many ranges take a while, so the cut did not wait for them. It is made again for what has begun meanwhile.
	f.mu.Lock()
	rangesErr := f.installRanges()
	f.staleRanges = rangesErr != nil
	f.mu.Unlock()
	return errors.Join(err, rangesErr, f.cutForbidden())
}

// Linger waits, for a few seconds at most, until what the workload sent before it ended has left.
func (f *Firewall) Linger() {
	const most = 5 * time.Second
	for deadline := time.Now().Add(most); f.uploading() && time.Now().Before(deadline); {
		time.Sleep(2 * time.Millisecond)
	}
}

// Stop ends every connection, and returns once all are on record. The locks stay shut.
func (f *Firewall) Stop() (err error) {
	f.stopped.Do(func() {
		f.stopKeep()
		err = errors.Join(f.dns.Close(), f.relay.Close(), f.events.stop(), f.sockets.close())
	})
	return err
}

// Remove removes what the firewall of the sandbox id may have left. Its processes must be gone.
func Remove(id string) error {
	conn, err := nft.Dial()
	if err != nil {
		return removeLink(id) // without nftables, no table was made
	}
	defer conn.Close()
	return errors.Join(removeLink(id), conn.RemoveLock(id))
}
