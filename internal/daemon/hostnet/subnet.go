package hostnet

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// subnets are tried in order. Each sandbox has one address of the first that the host does not route.
var subnets = []netip.Prefix{
	netip.MustParsePrefix("10.213.0.0/16"), netip.MustParsePrefix("172.29.0.0/16"), netip.MustParsePrefix("100.109.0.0/16"),
	netip.MustParsePrefix("192.168.208.0/20"), netip.MustParsePrefix("198.19.0.0/17"),
}

var (
	// Subnet6 is followed by a sandbox's IPv4 address.
	Subnet6 = netip.MustParsePrefix("fd5b:7864:5b78::/96")
	// Virtual has the fixed addresses that exist only inside sandboxes. It is from the benchmarking range, where no real host is.
	Virtual = netip.MustParsePrefix("198.19.255.0/24")
)

// RouteProtocol marks the routes to sandboxes, so that they do not count as the host's.
const RouteProtocol = 0x5b

// InSubnet6 returns the IPv6 address of the sandbox that has an IPv4 address.
func InSubnet6(addr netip.Addr) netip.Addr {
	b := Subnet6.Addr().As16()
	copy(b[12:], addr.AsSlice())
	return netip.AddrFrom16(b)
}

// Subnet returns the range from which sandboxes get their IPv4 addresses.
// The administrator's is taken as it is, since it may be a free part of a range that a VPN routes.
func (h Host) Subnet() (netip.Prefix, error) {
	if h.Admin.Subnet.Overlaps(Virtual) {
		return netip.Prefix{}, fmt.Errorf(`sbxd needs %s for itself; the administrator must set another "subnet"`, Virtual)
	} else if h.Admin.Subnet.IsValid() {
		return h.Admin.Subnet, nil
	}
	routed, err := hostRoutes()
	if err != nil {
		return netip.Prefix{}, err
	}
	return freeSubnet(routed)
}

func freeSubnet(routed []netip.Prefix) (netip.Prefix, error) {
	for _, subnet := range subnets {
		if !slices.ContainsFunc(routed, subnet.Overlaps) {
			return subnet, nil
		}
	}
	return netip.Prefix{}, fmt.Errorf(
		`the host routes every subnet that sbxd would use (%s); the administrator must set "subnet" in config.json`,
		strings.Trim(fmt.Sprint(subnets), "[]"))
}

// hostRoutes lists the IPv4 ranges that the host has a use for.
func hostRoutes() (routed []netip.Prefix, err error) {
	routes, err := netlink.RouteListFiltered(nl.FAMILY_V4, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("list the host's routes: %w", err)
	}
	for _, r := range routes {
		const widest = 8 // a wider route is a default route, or a VPN's half of one
		if r.Dst == nil || r.Protocol == RouteProtocol {
			continue
		}
		if prefix, _ := netipx.FromStdIPNet(r.Dst); prefix.Bits() >= widest {
			routed = append(routed, prefix)
		}
	}
	return routed, nil
}
