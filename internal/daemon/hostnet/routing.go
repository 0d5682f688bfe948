package hostnet

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"sbxd/internal/daemon/hostfw"
)

// Detour has the destinations to which a forwarded packet would not go as the user's own does, or would get no reply.
// They are left to the relay, whose sockets are the user's. The zero Detour has none.
type Detour struct {
	To    []netipx.IPRange
	Cause string // of the first
}

// Overlaps reports whether some address of the prefix is among the destinations.
func (d Detour) Overlaps(prefix netip.Prefix) bool {
	return slices.ContainsFunc(d.To, netipx.RangeOfPrefix(prefix).Overlaps)
}

// String gives the cause and the effect, with the destinations if they are few. It is empty for the zero Detour.
func (d Detour) String() string {
	if d.Cause == "" {
		return ""
	}
	var prefixes []string
	for _, to := range d.To {
		for _, prefix := range to.Prefixes() {
			prefixes = append(prefixes, prefix.String())
		}
	}
	const most = 4
	if len(prefixes) > most {
		return d.Cause + ", so those connections take the relay"
	}
	return d.Cause + ", so connections to " + strings.Join(prefixes, " and ") + " take the relay"
}

func (d *Detour) add(to netipx.IPRange, cause string) {
	d.Cause = cmp.Or(d.Cause, cause)
	if last := len(d.To) - 1; last >= 0 && d.To[last].To().Next() == to.From() {
		d.To[last] = netipx.IPRangeFrom(d.To[last].From(), to.To())
		return
	}
	d.To = append(d.To, to)
}

// Sandbox is a sandbox as the host's routing sees it.
type Sandbox struct {
	Netlink *netlink.Handle // on the host
	Link    int             // zero for a sandbox that is only imagined
	Addrs   []netip.Addr    // those that the host forwards from
	UID     int             // of its user
}

// Route makes sure that replies reach the sandbox under the host's routing rules, and finds where its packets would
// stray. It asks only the routing tables, which sends nothing. What it cannot find out is left to the relay.
func (s Sandbox) Route() Detour {
	var detour Detour
	for _, addr := range s.Addrs {
		if err := s.route(addr, &detour); err != nil {
			detour.add(everywhere(addr), fmt.Sprintf("sbxd cannot follow the host's routing rules (%v)", err))
		}
	}
	return detour
}

func everywhere(like netip.Addr) netipx.IPRange {
	return netipx.RangeOfPrefix(netip.PrefixFrom(like, 0).Masked())
}

func (s Sandbox) route(addr netip.Addr, detour *Detour) error {
	found, err := listRules(s.Netlink, familyOf(addr))
	if err != nil {
		return err
	}
	if s.Link != 0 {
		err = errors.Join(s.addReplyRoute(addr, found), found.reconcile(s.Netlink))
	}
	if err != nil || len(found.others) == 0 {
		return err
	}
	cause, err := s.cannotTry(addr, found.others)
	if err != nil {
		return err
	}
	if cause != "" {
		detour.add(everywhere(addr), cause)
		return nil
	}
	ranges, err := s.ranges(addr, found.others)
	for _, to := range ranges {
		if cause := s.compare(addr, example(to)); cause != "" {
			detour.add(to, cause)
		}
	}
	return err
}

// addReplyRoute adds the sandbox to our table. The route goes with the link.
func (s Sandbox) addReplyRoute(addr netip.Addr, found rules) error {
	if len(found.others) == 0 {
		return nil
	}
	err := s.Netlink.RouteAdd(&netlink.Route{
		LinkIndex: s.Link, Dst: netipx.PrefixIPNet(netip.PrefixFrom(addr, addr.BitLen())),
		Scope: netlink.SCOPE_LINK, Protocol: RouteProtocol, Table: replyTable,
	})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add a route to the table %d: %w", replyTable, err)
	}
	return nil
}

func (s Sandbox) tellsApart(r netlink.Rule) bool { return tellsApart(r, s.UID) }

// cannotTry says why trial lookups would not show how packets are routed, if that is so.
func (s Sandbox) cannotTry(addr netip.Addr, others []netlink.Rule) (cause string, err error) {
	for _, r := range others {
		switch {
		case s.tellsApart(r) && slices.ContainsFunc(others, byTransport), s.Link == 0 && bySandbox(r, addr):
			return fmt.Sprintf("the routing rule %d can treat forwarded packets otherwise than yours", r.Priority), nil
		case s.Link == 0 && r.Priority == 0:
			return "a routing rule with priority 0 can keep replies from sandboxes", nil
		}
	}
	if !slices.ContainsFunc(others, byMark) {
		return "", nil
	}
	marker, err := hostfw.MarksOutput(byte(familyOf(addr)))
	if s.Link == 0 && errors.Is(err, unix.EPERM) {
		return "", nil // only root can read firewalls
	}
	if marker != "" {
		cause = marker + " marks the host's own packets for its routing rules"
	}
	return cause, err
}

// ranges splits the family's addresses into ranges, each of which a sandbox and its user reach alike or not.
func (s Sandbox) ranges(addr netip.Addr, others []netlink.Rule) ([]netipx.IPRange, error) {
	filter := &netlink.Route{Table: unix.RT_TABLE_UNSPEC}
	routes, err := s.Netlink.RouteListFiltered(familyOf(addr), filter, netlink.RT_FILTER_TABLE)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("list the host's routes: %w", err)
	}
	// Where the rules treat both alike, only a source address can make a difference.
	all := slices.ContainsFunc(others, s.tellsApart)
	var edges []*net.IPNet
	for _, r := range routes {
		if r.Protocol != RouteProtocol && (all || r.Src != nil && r.Table != unix.RT_TABLE_MAIN) {
			edges = append(edges, r.Dst)
		}
	}
	for _, r := range others {
		edges = append(edges, r.Dst)
	}
	var prefixes []netip.Prefix
	for _, edge := range edges {
		if edge != nil {
			prefix, _ := netipx.FromStdIPNet(edge)
			prefixes = append(prefixes, prefix)
		}
	}
	ranges := split(everywhere(addr), prefixes)
	const most = 2048
	if len(ranges) > most {
		return nil, errors.New("there are too many routes")
	}
	return ranges, nil
}

// unrouted have no destination of a sandbox's. Its lookups give none there, and the kernel forwards nothing there.
var unrouted = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("224.0.0.0/4"),
	netip.MustParsePrefix("::/16"), netip.MustParsePrefix("fe80::/10"), netip.MustParsePrefix("ff00::/8"), Subnet6,
}

// split cuts whole at both ends of each prefix, and leaves out what is unrouted.
func split(whole netipx.IPRange, prefixes []netip.Prefix) (ranges []netipx.IPRange) {
	starts := []netip.Addr{whole.From()}
	for _, prefix := range slices.Concat(prefixes, unrouted) {
		starts = append(starts, prefix.Masked().Addr(), netipx.PrefixLastIP(prefix).Next())
	}
	starts = slices.DeleteFunc(starts, func(start netip.Addr) bool { return !whole.Contains(start) })
	slices.SortFunc(starts, netip.Addr.Compare)
	starts = slices.Compact(starts)
	for i, start := range starts {
		end := whole.To()
		if i+1 < len(starts) {
			end = starts[i+1].Prev()
		}
		if !slices.ContainsFunc(unrouted, func(p netip.Prefix) bool { return p.Contains(start) }) {
			ranges = append(ranges, netipx.IPRangeFrom(start, end))
		}
	}
	return ranges
}

// example returns an address of the range, which is not that of a network if it has another.
func example(r netipx.IPRange) netip.Addr {
	if second := r.From().Next(); r.Contains(second) {
		return second
	}
	return r.From()
}

// compare says why the sandbox's packets from addr must not be forwarded to a destination, if that is so.
func (s Sandbox) compare(addr, to netip.Addr) (cause string) {
	own, ownErr := ownRoute(s.Netlink, s.UID, to)
	forwarded, err := s.forwardedRoute(addr, to)
	switch {
	case ownErr == nil && own.Type != unix.RTN_UNICAST, ownErr == nil && own.LinkIndex == s.Link:
		return "" // the host itself, which the filters close
	case refuses(ownErr), ownErr != nil && err == nil:
		return "the host's routing refuses your own packets"
	case ownErr != nil:
		return ""
	case err != nil || !sameWay(own, forwarded):
		return "the host's routing rules send forwarded packets another way than yours"
	case own.Table != unix.RT_TABLE_MAIN && to.Is4() && !s.masqueradesAs(own):
		return fmt.Sprintf("the routing table %d gives your packets another source address than forwarded ones", own.Table)
	case s.Link != 0 && !s.getsReplies(addr, to, own.LinkIndex):
		return "the host's routing rules keep replies from sandboxes"
	}
	return ""
}

// refuses reports whether a lookup has met a blackhole or prohibit route or rule, as a VPN's kill switch has.
func refuses(err error) bool { return errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EACCES) }

// sameWay also accepts that a forwarded packet goes straight to a neighbour whom the user's reaches through a gateway.
func sameWay(own, forwarded netlink.Route) bool {
	return own.LinkIndex == forwarded.LinkIndex && (forwarded.Gw == nil || own.Gw.Equal(forwarded.Gw))
}

func lookUp(h *netlink.Handle, to netip.Addr, options netlink.RouteGetOptions) (netlink.Route, error) {
	routes, err := h.RouteGetWithOptions(to.AsSlice(), &options)
	if err != nil || len(routes) == 0 {
		return netlink.Route{}, cmp.Or(err, error(unix.ENETUNREACH))
	}
	return routes[0], nil
}

// ownRoute returns the route of a user's own connection. The kernel looks once for a source address, and again with it.
func ownRoute(h *netlink.Handle, uid int, to netip.Addr) (netlink.Route, error) {
	options := netlink.RouteGetOptions{UID: new(uint32(uid))}
	first, err := lookUp(h, to, options)
	if err != nil || first.Src == nil || first.Type != unix.RTN_UNICAST {
		return first, err
	}
	options.SrcAddr = first.Src
	second, err := lookUp(h, to, options)
	if second.Table != first.Table { // the address was not that table's choice
		second.Table = unix.RT_TABLE_MAIN
	}
	second.Src = first.Src
	return second, err
}

// forwardedRoute is, for an imagined sandbox, the route of a packet of root's that has no source yet.
func (s Sandbox) forwardedRoute(addr, to netip.Addr) (netlink.Route, error) {
	options := netlink.RouteGetOptions{UID: new(uint32(0))}
	if s.Link != 0 {
		options.IifIndex, options.SrcAddr = s.Link, addr.AsSlice()
	}
	return lookUp(s.Netlink, to, options)
}

// getsReplies also meets the reverse path filter.
func (s Sandbox) getsReplies(addr, from netip.Addr, link int) bool {
	reply := netlink.RouteGetOptions{UID: new(uint32(0)), IifIndex: link, SrcAddr: from.AsSlice()}
	back, err := lookUp(s.Netlink, addr, reply)
	return err == nil && back.LinkIndex == s.Link
}

// masqueradesAs reports whether forwarded IPv4 would leave with the route's source address. Masquerading ignores that,
// and takes the link's. An IPsec tunnel, such as strongSwan's, carries only packets with the route's.
func (s Sandbox) masqueradesAs(route netlink.Route) bool {
	addrs, _ := s.Netlink.AddrList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: route.LinkIndex}}, unix.AF_INET)
	addrs = slices.DeleteFunc(addrs, func(a netlink.Addr) bool {
		return a.Flags&unix.IFA_F_SECONDARY != 0 || a.Scope != unix.RT_SCOPE_UNIVERSE
	})
	if len(addrs) == 0 {
		return true // both take one from another link
	}
	nextHop := route.Gw
	if nextHop == nil && route.Dst != nil {
		nextHop = route.Dst.IP
	}
	chosen := max(slices.IndexFunc(addrs, func(a netlink.Addr) bool { return a.Contains(nextHop) }), 0)
	return addrs[chosen].IP.Equal(route.Src)
}
