package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// Uplink is the name of the veth's ends, on both sides.
const Uplink = "uplink"

func (l *Lab) connect() error {
	err := l.OnHost(func() error {
		veth := netlink.NewVeth(netlink.LinkAttrs{Name: Uplink, TxQLen: -1})
		veth.PeerName, veth.PeerNamespace = Uplink, netlink.NsFd(l.internet.Fd())
		if err := netlink.LinkAdd(veth); err != nil {
			return fmt.Errorf("create a veth (module veth, CONFIG_VETH): %w", err)
		}
		for _, path := range forwardingSwitches() { // a new namespace inherits the machine's settings
			if err := os.WriteFile(path, []byte("0"), 0); err != nil {
				return err
			}
		}
		return errors.Join(configure(Host4, host6),
			netlink.RouteAdd(&netlink.Route{Gw: Gateway4.AsSlice()}), ifIPv6(netlink.RouteAdd(&netlink.Route{Gw: gateway6.AsSlice()})))
	})
	if err != nil {
		return err
	}
	// The internet has no route to any sandbox, so only what is masqueraded gets an answer.
	return l.OnInternet(func() error {
		local := func(prefix netip.Prefix) error {
			return netlink.RouteAdd(&netlink.Route{
				LinkIndex: 1, Dst: netipx.PrefixIPNet(prefix), Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST,
			})
		}
		return errors.Join(configure(Gateway4, gateway6), local(Public4), local(Private), ifIPv6(local(Public6)))
	})
}

func forwardingSwitches() []string {
	paths, _ := filepath.Glob("/proc/sys/net/ipv4/conf/*/forwarding") // the pattern is valid
	return paths
}

// HasIPv6 reports whether the kernel gives a new network namespace IPv6. Call it on either side.
func HasIPv6() bool {
	off, err := os.ReadFile("/proc/sys/net/ipv6/conf/lo/disable_ipv6")
	return err == nil && off[0] == '0'
}

func ifIPv6(err error) error {
	if !HasIPv6() {
		return nil
	}
	return err
}

func configure(v4, v6 netip.Addr) error {
	loopback, err1 := netlink.LinkByName("lo")
	uplink, err2 := netlink.LinkByName(Uplink)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	add := func(addr netip.Addr, bits int) error {
		return netlink.AddrAdd(uplink, &netlink.Addr{IPNet: netipx.PrefixIPNet(netip.PrefixFrom(addr, bits)), Flags: unix.IFA_F_NODAD})
	}
	// Until its link-local address has passed duplicate detection, a router cannot look for its neighbours.
	noDAD := os.WriteFile("/proc/sys/net/ipv6/conf/"+Uplink+"/accept_dad", []byte("0"), 0)
	return errors.Join(ifIPv6(noDAD), netlink.LinkSetUp(loopback), netlink.LinkSetUp(uplink), add(v4, 24), ifIPv6(add(v6, 64)))
}

// ForwardIPv6 makes the host one that forwards IPv6 already, which gives IPv6 the kernel lane.
func (l *Lab) ForwardIPv6() error {
	return l.OnHost(func() error { return os.WriteFile("/proc/sys/net/ipv6/conf/all/forwarding", []byte("1"), 0) })
}
