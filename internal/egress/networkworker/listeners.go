package networkworker

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"sbxd/bpf"
	"sbxd/internal/egress/firewall"
	"sbxd/internal/sys/thread"
)

// port is a place where the worker listens.
type port struct {
	kind int
	at   netip.AddrPort
}

// portsFor lists the ports of the family of addr, in the order in which the worker gets them.
func portsFor(addr netip.Addr, forwarded bool) [portsPerFamily]port {
	loopback, every := netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv4Unspecified()
	if addr.Is6() {
		loopback, every = netip.IPv6Loopback(), netip.IPv6Unspecified()
	}
	dns := netip.AddrPortFrom(loopback, bpf.DNSPort)
	if forwarded {
		dns = netip.AddrPortFrom(every, firewall.DNSPort)
	}
	return [...]port{{unix.SOCK_STREAM, netip.AddrPortFrom(loopback, bpf.RelayPort)}, {unix.SOCK_STREAM, dns}, {unix.SOCK_DGRAM, dns}}
}

const portsPerFamily = 3

// listeners are the sockets that the hooks redirect to. They are inside the sandbox's namespace, so the host has no
// open port. The supervisor holds them and never reads them: while there is no worker, clients wait in their queues.
type listeners []*os.File

// listen opens them for each family of which the sandbox has an address.
func listen(namespace *os.File, f *firewall.Firewall) (l listeners, err error) {
	err = thread.InNetwork(namespace, func() error {
		families := []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} // an engine may give it either at any time
		if f.Adopted() == nil {
			families = f.Addrs()
		}
		for _, addr := range families {
			for _, p := range portsFor(addr, f.Forwarded()) {
				socket, err := p.listen()
				if errors.Is(err, unix.EAFNOSUPPORT) {
					break
				} else if err != nil {
					return err
				}
				l = append(l, socket)
			}
		}
		if f.Adopted() != nil {
			return nil
		}
		return os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	})
	if err != nil {
		l.close()
		return nil, fmt.Errorf("listen inside the sandbox: %w", err)
	}
	return l, nil
}

// listen avoids package net, whose poller would wake the supervisor for every packet that the worker gets.
func (p port) listen() (*os.File, error) {
	addr, number := p.at.Addr(), int(p.at.Port())
	family, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: addr.As16(), Port: number})
	if addr.Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Addr: addr.As4(), Port: number}
	}
	fd, err := unix.Socket(family, p.kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	// A question that comes before the worker must keep the address that it was sent to, which is to answer it.
	if addr.Is6() {
		err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_V6ONLY, 1), unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_FREEBIND, 1),
			unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1))
	} else {
		err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_PKTINFO, 1), unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_FREEBIND, 1))
	}
	if err == nil && p.kind == unix.SOCK_STREAM { // an earlier guard's connections may linger
		err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	}
	if err == nil {
		err = unix.Bind(fd, address)
	}
	if err == nil && p.kind == unix.SOCK_STREAM {
		err = unix.Listen(fd, -1) // as long a queue as the kernel allows
	}
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "listener"), nil
}

// readable reports whether a client or a packet waits at one of them, within a timeout in milliseconds. -1 is none.
func (l listeners) readable(timeout int) bool {
	var fds []unix.PollFd
	for _, f := range l {
		fds = append(fds, unix.PollFd{Fd: int32(f.Fd()), Events: unix.POLLIN})
	}
	for {
		if n, err := unix.Poll(fds, timeout); !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

func (l listeners) close() {
	for _, f := range l {
		f.Close()
	}
}

// sockets are the listeners as the worker uses them.
type sockets struct {
	relay      []*net.TCPListener
	dnsStreams []net.Listener
	dnsPackets []net.PacketConn
}

func (l listeners) open() (s sockets, err error) {
	for files := range slices.Chunk(l, portsPerFamily) {
		relay, err1 := net.FileListener(files[0])
		stream, err2 := net.FileListener(files[1])
		packets, err3 := net.FilePacketConn(files[2])
		if err := errors.Join(err1, err2, err3); err != nil {
			return s, err
		}
		s.relay = append(s.relay, relay.(*net.TCPListener))
		s.dnsStreams, s.dnsPackets = append(s.dnsStreams, stream), append(s.dnsPackets, packets)
	}
	return s, nil
}
