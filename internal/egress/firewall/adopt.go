package firewall

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	rtnl "github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"sbxd/bpf"
	"sbxd/dnsguard"
	"sbxd/internal/policy"
	"sbxd/internal/sys/thread"
	"sbxd/internal/sys/undo"
	"sbxd/nft"
)

// Adoption describes a namespace whose links another engine has made, and goes on making. Both filters are put inside
// it, and the relay and the resolver dial from there. So its traffic keeps its address, and the engine's own rules hold.
type Adoption struct {
	Files     func() *dnsguard.Files // the container's resolv.conf and hosts file, which it must not be able to change
	Published []bpf.Port             // are open to all but its neighbours
	Pod       bool                   // its node may connect to any port, for probes, and its neighbours to the published ones
	RulesAt   string                 // where rules are added, unless that is with `sbxd allow`
	Relayed   []netip.Prefix         // destinations that the kernel lane cannot serve
}

// adopted is the state of an Adoption. The Firewall's mu guards it.
type adopted struct {
	Adoption
	programs *bpf.Adopted
	inside   nft.Inside
	changes  *netlink.Conn // announces links, addresses and routes
	refused  chan bpf.Conn // attempts to connect in

	subnets    []netip.Prefix
	neighbours *netipx.IPSet                // the subnets, without their gateways
	ruled      *netipx.IPSet                // the addresses that rules name as peers
	peers      map[policy.Name][]netip.Addr // as last resolved
	resolved   time.Time
	admitted   netipx.IPSetBuilder // all who have ever been named, and so may have a connection
}

func (f *Firewall) startAdopted(steps *undo.Stack) error {
	a := &adopted{Adoption: *f.config.Adoption, refused: make(chan bpf.Conn, 64), neighbours: &netipx.IPSet{}, ruled: &netipx.IPSet{}}
	a.inside = nft.Inside{OwnMark: bpf.OwnMark, Resolver: bpf.EngineResolver}
	f.adopted, f.link = a, &link{uid: f.config.UID, adopted: true, forwardsIPv6: true}
	for _, prefix := range a.Relayed {
		f.detour.To = append(f.detour.To, netipx.RangeOfPrefix(prefix))
	}
	namespace := f.config.Network
	// The filters are never taken away. They end with the namespace, and so outlive us.
	return steps.DoAll(
		undo.Step{Name: "bpf", Do: f.load, Release: func() error { return f.datapath.Close() }},
		undo.Step{Name: "adopt", Do: func() error {
			cookie, err := cookieOf(namespace)
			if err == nil {
				a.programs, err = f.datapath.Adopt(cookie)
			}
			return err
		}, Release: func() error { return a.programs.Close() }},
		undo.Step{Name: "pins", Do: func() error {
			// A pod is not sealed: its node starts another guard, and would restart it if a probe failed meanwhile.
			if f.config.PinDir == "" || a.Pod {
				return nil
			}
			return a.programs.Pin(f.config.PinDir)
		}},
		undo.Step{Name: "nftables", Do: func() (err error) { f.nft, err = nft.DialIn(namespace); return err }, Release: func() error { return f.nft.Close() }},
		undo.Step{Name: "netlink", Do: func() (err error) {
			const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE
			var errs [3]error
			f.link.host, errs[0] = rtnl.NewHandle(unix.NETLINK_ROUTE)
			f.link.inside, errs[1] = rtnl.NewHandleAt(netns.NsHandle(namespace.Fd()), unix.NETLINK_ROUTE)
			a.changes, errs[2] = netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{NetNS: int(namespace.Fd()), Groups: groups})
			return errors.Join(errs[:]...)
		}, Release: func() error { f.link.host.Close(); f.link.inside.Close(); return nil }},
		undo.Step{Name: "links", Do: func() error {
			f.table = f.nft.NewInsideTable(&a.inside)
			f.grants = newGrants(f.datapath, f.table, f.forwards)
			return f.FollowLinks()
		}},
		undo.Step{Name: "events", Do: f.watch, Release: f.Stop})
}

// Adopted returns the Adoption, or nil if the namespace is ours.
func (f *Firewall) Adopted() *Adoption { return f.config.Adoption }

// FollowLinks brings the filters up to date with an adopted namespace. A link that it has not seen yet is closed.
func (f *Firewall) FollowLinks() error {
	f.mu.Lock()
	err := f.followLinks()
	f.mu.Unlock()
	return errors.Join(err, f.grantHostsFile())
}

func (f *Firewall) followLinks() error {
	a, h := f.adopted, f.link.inside
	links, err1 := h.LinkList()
	addrs, err2 := h.AddrList(nil, rtnl.FAMILY_ALL)
	routes, err3 := h.RouteList(nil, rtnl.FAMILY_ALL)
	for _, err := range []error{err1, err2, err3} {
		if err != nil && !errors.Is(err, rtnl.ErrDumpInterrupted) { // after which another change is announced
			return fmt.Errorf("read the container's network: %w", err)
		}
	}
	var gated []net.Interface
	for _, l := range links {
		at := l.Attrs()
		if at.Flags&net.FlagUp == 0 || at.EncapType != "ether" { // one that is down may still be renamed
			continue
		}
		if !slices.ContainsFunc(a.inside.Links, func(old net.Interface) bool { return old.Index == at.Index }) {
			if err := a.programs.AttachGate(h, at.Index); err != nil {
				return err
			}
		}
		gated = append(gated, net.Interface{Index: at.Index, Name: at.Name})
	}
	var own []netip.Addr
	var neighbours netipx.IPSetBuilder
	a.subnets = nil
	for _, addr := range addrs {
		if prefix, ok := netipx.FromStdIPNet(addr.IPNet); ok && !prefix.Addr().IsLoopback() {
			own, a.subnets = append(own, prefix.Addr()), append(a.subnets, prefix.Masked())
			neighbours.AddPrefix(prefix)
		}
	}
	for _, route := range routes {
		if gateway, ok := netipx.FromStdIP(route.Gw); ok {
			neighbours.Remove(gateway)
		}
	}
	onHost, err := f.link.hostAddrs() // An engine's proxy connects from its address on the bridge, which may be no gateway.
	for _, addr := range slices.Concat(own, onHost) {
		neighbours.Remove(addr)
	}
	set, _ := neighbours.IPSet() // every prefix is valid
	sameLinks := slices.EqualFunc(gated, a.inside.Links, func(a, b net.Interface) bool { return a.Index == b.Index && a.Name == b.Name })
	if err != nil || f.tableSeen != 0 && sameLinks && set.Equal(a.neighbours) && slices.Equal(own, f.link.addrs) && !f.staleRanges {
		return err
	}
	a.inside.Links, a.neighbours, f.link.addrs = gated, set, own
	err = f.installRanges()
	f.tableSeen, _ = f.nft.Generation() // without it, the table is looked at again
	return err
}

// followEngine returns when a.changes is closed.
func (f *Firewall) followEngine(report func(error)) {
	for {
		_, err := f.adopted.changes.Receive()
		if err != nil && !errors.Is(err, unix.ENOBUFS) { // which only means that some were missed
			return
		}
		if err := f.FollowLinks(); err != nil {
			report(f.FollowLinks()) // a link may have gone just then
		}
	}
}

// isPeer reports whether addr is on one of an adopted namespace's own networks. The caller holds f.mu.
func (f *Firewall) isPeer(addr netip.Addr) bool {
	return f.adopted != nil && slices.ContainsFunc(f.adopted.subnets, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// SocketKind describes a socket.
type SocketKind struct{ IPv6, UDP bool }

// OwnSocket returns a socket in an adopted namespace that passes both filters, for the relay or the resolver.
func (f *Firewall) OwnSocket(kind SocketKind) (socket *os.File, err error) {
	if f.adopted == nil {
		return nil, errors.ErrUnsupported
	}
	family, style := unix.AF_INET, unix.SOCK_STREAM
	if kind.IPv6 {
		family = unix.AF_INET6
	}
	if kind.UDP {
		style = unix.SOCK_DGRAM
	}
	err = thread.InNetwork(f.config.Network, func() error {
		fd, err := unix.Socket(family, style|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		socket = os.NewFile(uintptr(fd), "socket")
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, int(bpf.OwnMark))
	})
	if err != nil {
		socket.Close()
		return nil, err
	}
	return socket, nil
}
