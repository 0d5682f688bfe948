package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"unsafe"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"sbxd/bpf"
	"sbxd/internal/sys/thread"
)

// With Config.Forwarded, the workload has a network stack of its own, behind an inner link. bpf/c/forward.c passes its
// packets on to the gate, or to the listeners in the namespace between.

const innerName = "inner"

// DNSPort is where the resolver of such a workload listens, on every address.
const DNSPort = 53

// AttachTap makes the inner link a tap, and returns that for a VM. The guest's end needs ConfigureStack.
//
// The tap has no offloads. With them, a guest could have the host write a checksum into a hello that the gate has checked.
func (f *Firewall) AttachTap() (tap *os.File, err error) {
	err = thread.InNetwork(f.config.Network, func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("this kernel lacks tap links (module tun, CONFIG_TUN); install or load it: %w", err)
		}
		tap = os.NewFile(uintptr(fd), "tap")
		request, _ := unix.NewIfreq(innerName) // the name is short enough
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
		return os.NewSyscallError("create a tap", unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	})
	if err == nil {
		err = f.forward("")
	}
	if err != nil {
		tap.Close()
		return nil, err
	}
	return tap, nil
}

// AttachStack makes the inner link a veth into a namespace that the workload may change as it likes.
// cgroup is the cgroup v2 directory of its processes.
func (f *Firewall) AttachStack(namespace *os.File, cgroup string) error {
	if err := f.link.inside.LinkAdd(newVeth(innerName, namespace)); err != nil {
		return fmt.Errorf("create a veth: %w", err)
	}
	if err := f.forward(cgroup); err != nil {
		return err
	}
	return thread.InNetwork(namespace, func() error { return ConfigureStack(f.link.addrs) })
}

// ConfigureStack gives the calling thread's namespace a sandbox's addresses and routes, on its link eth0.
func ConfigureStack(addrs []netip.Addr) error {
	h, err := netlink.NewHandleAt(netns.None(), unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer h.Close()
	end, err := h.LinkByName(insideName)
	if err != nil {
		return fmt.Errorf("find the sandbox's link: %w", err)
	}
	if err := h.LinkSetHardwareAddr(end, linkMAC); err != nil {
		return err
	}
	if _, err := configure(h, addrs); err != nil {
		return err
	}
	return os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
}

// raiseBetween configures the namespace between the links, in which every address is local.
func (l *link) raiseBetween() error {
	end, err := l.inside.LinkByName(insideName)
	if err != nil {
		return err
	}
	_, err = up(l.inside, end)
	err = errors.Join(err, l.inside.LinkSetUp(loopback))
	for i, addr := range l.addrs {
		added := l.inside.RouteAdd(&netlink.Route{
			LinkIndex: loopback.Index, Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST,
			Dst: netipx.PrefixIPNet(netip.PrefixFrom(addr, 0).Masked()),
		})
		if addr.Is6() && errors.Is(added, unix.EACCES) { // the kernel was booted with IPv6 off
			l.addrs = l.addrs[:i]
			break
		}
		err = errors.Join(err, added)
	}
	if err != nil {
		return fmt.Errorf("configure the sandbox's network: %w", err)
	}
	return nil
}

func (f *Firewall) forward(cgroup string) error {
	h := f.link.inside
	inner, err1 := h.LinkByName(innerName)
	outer, err2 := h.LinkByName(insideName)
	if err := errors.Join(err1, err2, thread.InNetwork(f.config.Network, f.link.tuneBetween)); err != nil {
		return fmt.Errorf("configure the inner link: %w", err)
	}
	index := inner.Attrs().Index
	err := f.datapath.Forward(bpf.Forwarding{Namespace: h, Inner: index, Outer: outer.Attrs().Index, Addrs: f.link.addrs, Cgroup: cgroup})
	if err != nil {
		return err
	}
	err = h.LinkSetHardwareAddr(inner, linkMAC)
	_, upErr := up(h, inner)
	for _, addr := range f.link.addrs {
		if addr.Is6() { // "port unreachable" needs a source
			err = errors.Join(err, h.AddrAdd(inner, &netlink.Addr{IPNet: netipx.PrefixIPNet(single(gateway6)), Flags: unix.IFA_F_NODAD}))
		}
		err = errors.Join(err, h.RouteAdd(&netlink.Route{
			LinkIndex: index, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_LINK, Dst: netipx.PrefixIPNet(single(addr)),
		}))
	}
	if err := errors.Join(err, upErr); err != nil {
		return fmt.Errorf("raise the inner link: %w", err)
	}
	return nil
}

// tuneBetween runs in the namespace between the links.
func (l *link) tuneBetween() error {
	settings := map[string]string{"ipv4/icmp_ratemask": "0"} // every refused datagram is answered
	if len(l.addrs) > 1 {
		settings["ipv6/icmp/ratemask"], settings["ipv6/ip_nonlocal_bind"] = "\n", "1"
	}
	for name, value := range settings {
		if err := os.WriteFile("/proc/sys/net/"+name, []byte(value), 0); err != nil {
			return err
		}
	}
	return finishChecksums(insideName)
}

// finishChecksums switches a link's offload off, so that the gate sees each packet as it will leave.
func finishChecksums(name string) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var request struct { // struct ifreq
		name  [unix.IFNAMSIZ]byte
		value *[2]uint32
		_     [16]byte
	}
	copy(request.name[:], name)
	request.value = &[2]uint32{unix.ETHTOOL_STXCSUM, 0}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return os.NewSyscallError("switch off checksum offload", errno)
	}
	return nil
}

// reset fails the workload's socket at once, with a segment in the server's name.
func (f *Firewall) reset(flow bpf.Flow) error {
	server := flow.Remote.Addr()
	return thread.InNetwork(f.config.Network, func() error {
		family := unix.AF_INET6
		if server.Is4() {
			family = unix.AF_INET
		}
		fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_TCP)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		if err := unix.Bind(fd, sockaddr(server)); err != nil {
			return err
		}
		return unix.Sendto(fd, resetSegment(flow.Remote.AddrPort, flow.Local, flow.NextIn), 0, sockaddr(flow.Local.Addr()))
	})
}

func sockaddr(addr netip.Addr) unix.Sockaddr {
	if addr.Is4() {
		return &unix.SockaddrInet4{Addr: addr.As4()}
	}
	return &unix.SockaddrInet6{Addr: addr.As16()}
}

func resetSegment(from, to netip.AddrPort, sequence uint32) []byte {
	const size, rst = 20, 0x04
	segment := make([]byte, size)
	binary.BigEndian.PutUint16(segment, from.Port())
	binary.BigEndian.PutUint16(segment[2:], to.Port())
	binary.BigEndian.PutUint32(segment[4:], sequence)
	segment[12], segment[13] = size/4<<4, rst
	sum := uint32(unix.IPPROTO_TCP + size)
	for word := range slices.Chunk(slices.Concat(from.Addr().AsSlice(), to.Addr().AsSlice(), segment), 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	sum = sum&0xffff + sum>>16
	binary.BigEndian.PutUint16(segment[16:], ^uint16(sum+sum>>16))
	return segment
}
