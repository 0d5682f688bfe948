package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"sbxd/internal/daemon/hostnet"
)

const insideName = "eth0"

var (
	gateway6 = netip.MustParseAddr("fe80::1")
	loopback = &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}
)

// Both ends have this address and neither uses ARP, so each sends to itself and thereby reaches the other.
var linkMAC = net.HardwareAddr{0x02, 's', 'b', 'x', 'd', 0}

// link is a veth between the host and a sandbox. The host's end has no address, only a route.
type link struct {
	id           string
	uid          int // of the sandbox's user
	host, inside *netlink.Handle
	index        int // on the host
	subnet       netip.Prefix
	addrs        []netip.Addr // the sandbox's: IPv4, then IPv6 if the kernel has it
	forwardsIPv6 bool
	adopted      bool // it stands for all the links of a namespace that is not ours, and addrs may change
}

func (l *link) hasIPv6() bool { return l.adopted || len(l.addrs) > 1 }

func newLink(id string, uid int, namespace *os.File) (_ *link, err error) {
	l := &link{id: id, uid: uid}
	if l.host, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return nil, err
	}
	if l.inside, err = netlink.NewHandleAt(netns.NsHandle(namespace.Fd()), unix.NETLINK_ROUTE); err != nil {
		l.host.Close()
		return nil, err
	}
	veth := newVeth(hostnet.LinkName(id), namespace)
	if err = l.host.LinkAdd(veth); err == nil {
		l.index = veth.Index
		return l, nil
	}
	l.host.Close()
	l.inside.Close()
	if errors.Is(err, unix.EOPNOTSUPP) {
		return nil, fmt.Errorf("this kernel lacks veth links (module veth, CONFIG_VETH); install or load it: %w", err)
	}
	return nil, fmt.Errorf("create a veth: %w", err)
}

// newVeth describes a veth whose other end is the namespace's eth0.
func newVeth(name string, namespace *os.File) *netlink.Veth {
	veth := netlink.NewVeth(netlink.LinkAttrs{Name: name, HardwareAddr: linkMAC, NumTxQueues: 1, NumRxQueues: 1, TxQLen: -1})
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = insideName, linkMAC, netlink.NsFd(namespace.Fd())
	return veth
}

func (l *link) remove() error {
	if err := removeLink(l.id); err != nil {
		return err
	}
	l.host.Close()
	l.inside.Close()
	return nil
}

func removeLink(id string) error {
	found, err := netlink.LinkByName(hostnet.LinkName(id))
	if err == nil {
		err = netlink.LinkDel(found)
	}
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); err == nil || missing || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return fmt.Errorf("remove the link %s: %w", hostnet.LinkName(id), err)
}

// up raises one end, silent: no ARP, and no IPv6 address of the kernel's making.
func up(h *netlink.Handle, end netlink.Link) (hasIPv6 bool, err error) {
	const addrGenModeNone = 1
	hasIPv6 = h.LinkSetIP6AddrGenMode(end, addrGenModeNone) == nil
	return hasIPv6, errors.Join(h.LinkSetARPOff(end), h.LinkSetUp(end))
}

// claimAddress picks the sandbox's addresses. Adding the host's route to one is what claims it, among all installations.
func (l *link) claimAddress(host hostnet.Host) error {
	hasIPv6, err := up(l.host, &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: l.index}})
	if err != nil {
		return fmt.Errorf("raise the veth: %w", err)
	}
	if l.subnet, err = host.Subnet(); err != nil {
		return err
	}
	var addr netip.Addr
	size := uint32(1)<<(32-l.subnet.Bits()) - 2
	base, first := binary.BigEndian.Uint32(l.subnet.Addr().AsSlice())+1, rand.N(size)
	for i := range size {
		addr = netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, base+(first+i)%size)))
		if err = l.routeTo(addr); !errors.Is(err, unix.EEXIST) {
			break
		}
	}
	if errors.Is(err, unix.EEXIST) {
		return fmt.Errorf(`every address in %s is taken; stop a sandbox, or have the administrator set a larger "subnet"`, l.subnet)
	} else if err != nil {
		return fmt.Errorf("claim an address in %s: %w", l.subnet, err)
	}
	l.addrs = []netip.Addr{addr}
	if hasIPv6 {
		l.addrs = append(l.addrs, hostnet.InSubnet6(addr))
		l.forwardsIPv6 = hostnet.ForwardsIPv6() && l.routeTo(l.addrs[1]) == nil
	}
	return hostnet.ForwardFrom(hostnet.LinkName(l.id))
}

func single(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

func (l *link) routeTo(addr netip.Addr) error {
	return l.host.RouteAdd(&netlink.Route{
		LinkIndex: l.index, Dst: netipx.PrefixIPNet(single(addr)), Scope: netlink.SCOPE_LINK, Protocol: hostnet.RouteProtocol,
	})
}

// raise configures the sandbox's side.
func (l *link) raise() (err error) {
	l.addrs, err = configure(l.inside, l.addrs)
	return err
}

// configure raises a namespace's eth0 and its loopback. It returns those of the addresses that the kernel could take.
func configure(h *netlink.Handle, addrs []netip.Addr) ([]netip.Addr, error) {
	end, err := h.LinkByName(insideName)
	if err != nil {
		return nil, err
	}
	_, err = up(h, end)
	err = errors.Join(err, h.LinkSetUp(loopback))
	for i, addr := range addrs {
		// The gateway is never spoken to. With one, the kernel needs a single neighbour entry for all destinations.
		route := &netlink.Route{LinkIndex: end.Attrs().Index, Gw: Resolver.AsSlice(), Flags: unix.RTNH_F_ONLINK}
		if addr.Is6() {
			route.Gw, route.Flags = gateway6.AsSlice(), 0
		}
		added := h.AddrAdd(end, &netlink.Addr{IPNet: netipx.PrefixIPNet(single(addr)), Flags: unix.IFA_F_NODAD})
		if addr.Is6() && errors.Is(added, unix.EACCES) { // the kernel was booted with IPv6 off
			addrs = addrs[:i]
			break
		}
		err = errors.Join(err, added, h.RouteAdd(route))
	}
	if err != nil {
		return nil, fmt.Errorf("configure the sandbox's network: %w", err)
	}
	return addrs, nil
}

// reserved lists the addresses that are sbxd's own.
func (l *link) reserved() []netip.Prefix {
	if l.adopted {
		return []netip.Prefix{hostnet.Subnet6, hostnet.Virtual}
	}
	return []netip.Prefix{l.subnet, hostnet.Subnet6, hostnet.Virtual}
}

func (l *link) isReserved(addr netip.Addr) bool {
	return slices.ContainsFunc(l.reserved(), func(p netip.Prefix) bool { return p.Contains(addr) })
}

// locate asks the host's routing table, which sends nothing, whether addr is the host's own and whether the user has a route.
func (l *link) locate(addr netip.Addr) (local, routed bool) {
	routes, err := l.host.RouteGetWithOptions(addr.AsSlice(), &netlink.RouteGetOptions{UID: new(uint32(l.uid))})
	routed = err == nil && len(routes) > 0
	local = routed && routes[0].Type != unix.RTN_UNICAST
	if l.adopted { // whose own routes count
		routes, err = l.inside.RouteGet(addr.AsSlice())
		routed = err == nil && len(routes) > 0
	}
	return local, routed
}

// hostAddrs lists the host's own addresses.
func (l *link) hostAddrs() ([]netip.Addr, error) {
	list, err := l.host.AddrList(nil, nl.FAMILY_ALL)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("list the host's addresses: %w", err)
	}
	var addrs []netip.Addr
	for _, a := range list {
		if addr, ok := netipx.FromStdIP(a.IP); ok {
			addrs = append(addrs, addr)
		}
	}
	return addrs, nil
}
