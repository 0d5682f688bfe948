package hostnet

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"sbxd/internal/daemon/hostfw"
	"sbxd/nft"
)

// obstacles is what stands in the way of the kernel lane.
type obstacles struct {
	hostfw.Survey
	err           error  // from reading or changing another firewall
	forwardingOff string // the uplink, if it forwards nothing although the host is a router
}

// firewalls is whatever else on the host decides about forwarded packets.
func (h Host) firewalls() hostfw.Host {
	return hostfw.Host{LinkPrefix: LinkPrefix, OwnTable: nft.SharedName, RunDir: h.RunDir}
}

func (h Host) inspectFirewalls() obstacles { return newObstacles(h.firewalls().Check(h.paths)) }
func (h Host) openFirewalls() obstacles    { return newObstacles(h.firewalls().Open(h.paths)) }

func newObstacles(survey hostfw.Survey, err error) obstacles {
	found := obstacles{Survey: survey, err: err}
	if !isRouter() {
		return found
	}
	if off := hostLinks(false); len(off) > 0 {
		if uplink := pathFrom(subnets[0].Addr()).Uplink; slices.Contains(off, uplink) {
			found.forwardingOff = uplink
		}
	}
	return found
}

func (h Host) paths() ([]hostfw.Path, error) {
	subnet, err := h.Subnet()
	if err != nil {
		return nil, err
	}
	sandbox := subnet.Addr().Next()
	paths := []hostfw.Path{pathFrom(sandbox)}
	if ForwardsIPv6() {
		if path := pathFrom(InSubnet6(sandbox)); path.Uplink != "" {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

// farAway returns an address of the same family that stands for the internet.
func farAway(like netip.Addr) netip.Addr {
	if like.Is6() {
		return netip.MustParseAddr("2001:db8::1")
	}
	return netip.MustParseAddr("203.0.113.1")
}

// pathFrom asks the routing table, which sends nothing, for the way to the internet.
func pathFrom(sandbox netip.Addr) hostfw.Path {
	far := farAway(sandbox)
	path := hostfw.Path{Sandbox: sandbox}
	if routes, err := netlink.RouteGet(far.AsSlice()); err == nil && len(routes) > 0 {
		if uplink, err := netlink.LinkByIndex(routes[0].LinkIndex); err == nil {
			path.Uplink, path.UplinkIndex = uplink.Attrs().Name, routes[0].LinkIndex
		}
	}
	return path
}

// blockedBy is empty if the way is clear.
func (o obstacles) blockedBy() string {
	var names []string
	for _, block := range o.Blocks {
		if block.Owner == "" || o.Liftable() { // the rest would give way if those did
			names = append(names, block.String())
		}
	}
	if o.forwardingOff != "" {
		names = append(names, fmt.Sprintf("the sysctl net.ipv4.conf.%s.forwarding", o.forwardingOff))
	}
	all := strings.Join(names, " and ")
	switch {
	case o.err == nil:
		return all
	case all == "":
		return fmt.Sprintf("a firewall that sbxd cannot read (%v)", o.err)
	}
	return fmt.Sprintf("%s, which sbxd cannot change (%v)", all, o.err)
}

// Preflight says how the host would treat a sandbox's packets.
type Preflight struct {
	Subnet       netip.Prefix
	SubnetRouted bool // the administrator's overlaps a route of the host
	IPv4, IPv6   Routing
	ForwardsIPv6 bool

	// These need root.
	Opened    []hostfw.Owner // would get our accept
	Forbidden bool           // an accept would lift the block, but the administrator forbids it
	BlockedBy string
}

// Routing says how the host routes one address family for a user.
type Routing struct {
	Routed  bool // there is a route to the internet
	Refused bool // there is none because of a kill switch
	Rules   bool // the host has routing rules
	Detour  Detour
}

func routingOf(sandbox netip.Addr, uid int) Routing {
	imagined := Sandbox{Netlink: new(netlink.Handle), Addrs: []netip.Addr{sandbox}, UID: uid}
	_, err := ownRoute(imagined.Netlink, uid, farAway(sandbox))
	found, _ := listRules(imagined.Netlink, familyOf(sandbox)) // the detour has the error
	return Routing{Routed: err == nil, Refused: refuses(err), Rules: len(found.others) > 0, Detour: imagined.Route()}
}

// Preflight is for a sandbox of the user uid, and changes nothing. Only root can read the other firewalls.
func (h Host) Preflight(uid int, asRoot bool) (f Preflight, err error) {
	if f.Subnet, err = h.Subnet(); err != nil {
		return f, err
	}
	routed, err := hostRoutes()
	f.SubnetRouted = slices.ContainsFunc(routed, f.Subnet.Overlaps)
	f.IPv4, f.IPv6 = routingOf(f.Subnet.Addr().Next(), uid), routingOf(InSubnet6(f.Subnet.Addr().Next()), uid)
	f.ForwardsIPv6 = ForwardsIPv6()
	if !asRoot {
		return f, err
	}
	found := h.inspectFirewalls()
	f.Forbidden = found.Liftable() && !h.Admin.ChangeFirewalls
	lifts := found.Liftable() && h.Admin.ChangeFirewalls
	if lifts {
		found.err = h.firewalls().DryRun(found.Survey)
	}
	if lifts && found.err == nil {
		for _, block := range found.Blocks {
			if !slices.Contains(f.Opened, block.Owner) {
				f.Opened = append(f.Opened, block.Owner)
			}
		}
		found.Blocks = nil
	}
	f.BlockedBy = found.blockedBy()
	return f, err
}
