package firewall

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"sbxd/internal/config"
	"sbxd/internal/hostfw"
	"sbxd/nft"
)

// otherFirewalls is whatever else on the host decides about forwarded packets.
type otherFirewalls struct {
	runDir string
	admin  config.Config
}

// obstacles is what stands in the way of the kernel lane.
type obstacles struct {
	hostfw.Survey
	err        error  // from reading or changing another firewall
	deafUplink string // forwards nothing, though the host is a router
}

func (o otherFirewalls) host() hostfw.Host {
	return hostfw.Host{LinkPrefix: linkPrefix, OwnTable: nft.SharedName, RunDir: o.runDir}
}

func (o otherFirewalls) check() obstacles { return o.survey(o.host().Check) }
func (o otherFirewalls) admit() obstacles { return o.survey(o.host().Admit) }

func (o otherFirewalls) survey(do func(func() ([]hostfw.Path, error)) (hostfw.Survey, error)) (found obstacles) {
	found.Survey, found.err = do(o.paths)
	if hostIsRouter() {
		if deaf := hostLinks(false); len(deaf) > 0 {
			if uplink := pathFrom(pools[0].Addr()).Uplink; slices.Contains(deaf, uplink) {
				found.deafUplink = uplink
			}
		}
	}
	return found
}

func (o otherFirewalls) paths() ([]hostfw.Path, error) {
	pool, err := choosePool(&netlink.Handle{}, o.admin.Subnet)
	if err != nil {
		return nil, err
	}
	sandbox := pool.Addr().Next()
	paths := []hostfw.Path{pathFrom(sandbox)}
	if hostForwardsIPv6() {
		if path := pathFrom(inPool6(sandbox)); path.Uplink != "" {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

// pathFrom asks the routing table, which sends nothing, for the way to the internet.
func pathFrom(sandbox netip.Addr) hostfw.Path {
	far := netip.MustParseAddr("203.0.113.1")
	if sandbox.Is6() {
		far = netip.MustParseAddr("2001:db8::1")
	}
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
	if o.deafUplink != "" {
		names = append(names, fmt.Sprintf("the sysctl net.ipv4.conf.%s.forwarding", o.deafUplink))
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

// Forecast says how the host would treat a sandbox's packets.
type Forecast struct {
	Subnet       netip.Prefix
	SubnetRouted bool // the administrator's overlaps a route of the host
	IPv4, IPv6   bool // the host has a route to the internet
	ForwardsIPv6 bool

	// These need root.
	Opened    []hostfw.Owner // would get our accept
	Forbidden bool           // an accept would lift the block, but the administrator forbids it
	BlockedBy string
}

// Foresee changes nothing. Only root can read the other firewalls.
func Foresee(admin config.Config, asRoot bool) (f Forecast, err error) {
	if f.Subnet, err = choosePool(&netlink.Handle{}, admin.Subnet); err != nil {
		return f, err
	}
	routed, err := hostRoutes(&netlink.Handle{})
	f.SubnetRouted = slices.ContainsFunc(routed, f.Subnet.Overlaps)
	f.IPv4, f.IPv6, f.ForwardsIPv6 = pathFrom(f.Subnet.Addr()).Uplink != "", pathFrom(pool6.Addr()).Uplink != "", hostForwardsIPv6()
	if !asRoot {
		return f, err
	}
	others := otherFirewalls{admin: admin}
	found := others.check()
	f.Forbidden = found.Liftable() && !admin.ChangeFirewalls
	lifts := found.Liftable() && admin.ChangeFirewalls
	if lifts {
		found.err = others.host().Rehearse(found.Survey)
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
