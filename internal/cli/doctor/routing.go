package doctor

import (
	"sbxd/internal/daemon/hostnet"
)

// routing follows the lanes that the firewalls leave with what the host's routes and routing rules do to them.
func (e *exam) routing(f hostnet.Preflight) {
	const check = "routing"
	warned := false
	for _, family := range []struct {
		lane *Lane
		hostnet.Routing
	}{{&e.IPv4, f.IPv4}, {&e.IPv6, f.IPv6}} {
		switch {
		case family.Refused:
			*family.lane = Lane{"none", "a blackhole or prohibit route or rule refuses it"}
		case !family.Routed:
			*family.lane = Lane{"none", "the host has no default route for it"}
		case family.Detour.Cause != "" && family.lane.Lane != "relay" && e.admin.UpstreamProxy == nil:
			*family.lane = Lane{"relay", family.Detour.String()}
			if !warned {
				e.note(check, Warn, family.Detour.String(),
					"for the faster kernel lane, have `ip rule` route packets from the links \"sbxd*\" like yours")
			}
			warned = true
		}
	}
	switch {
	case warned:
	case e.admin.UpstreamProxy != nil:
		e.note(check, OK, "connections to the upstream proxy are routed as your own", "")
	case !f.IPv4.Routed && !f.IPv6.Routed:
		e.note(check, Warn, "your own packets have no route to the internet, so sandboxes' have none",
			"connect the host, or its VPN if that has a kill switch; `ip rule` and `ip route show table all` show the routes")
	case f.IPv4.Rules || f.IPv6.Rules:
		e.note(check, OK, "sandboxes follow the host's routing rules; sbxd adds one for replies while they run", "")
	default:
		e.note(check, OK, "sandboxes follow the host's routes", "")
	}
}
