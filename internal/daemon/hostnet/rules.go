package hostnet

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	rawnetlink "github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// A routing rule of the host's, such as a VPN's, can send replies to a sandbox into a tunnel before the main table is
// consulted. So where the host has rules, one of ours comes first. It leads to a table with only the routes to sandboxes.
//
// Ours is only just first, and only while there are others. A rule that is added without a priority goes before the
// first one, so with ours at the very start, wg-quick's two would both get priority 0, and the wrong order.

// replyTable is the routing table with the routes to sandboxes.
const replyTable = 0x5b78

// standardRules has the tables of the rules that every host has, by their priority.
var standardRules = map[int]int{0: unix.RT_TABLE_LOCAL, mainPriority: unix.RT_TABLE_MAIN, 32767: unix.RT_TABLE_DEFAULT}

const mainPriority = 32766

// rules are the routing rules of one address family, in order, without the standard ones.
type rules struct {
	family       int
	ours, others []netlink.Rule
}

func familyOf(addr netip.Addr) int {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func listRules(h *netlink.Handle, family int) (rules, error) {
	all, err := h.RuleList(family)
	for try := 0; errors.Is(err, netlink.ErrDumpInterrupted) && try < 10; try++ {
		all, err = h.RuleList(family)
	}
	found := rules{family: family}
	if errors.Is(err, unix.EAFNOSUPPORT) || errors.Is(err, unix.EOPNOTSUPP) { // a kernel without policy routing
		return found, nil
	} else if err != nil {
		return found, fmt.Errorf("list the host's routing rules: %w", err)
	}
	for _, r := range all {
		table, standard := standardRules[r.Priority]
		switch {
		case r.Table == replyTable && r.Protocol == RouteProtocol:
			found.ours = append(found.ours, r)
		case !standard || r.Table != table:
			found.others = append(found.others, r)
		}
	}
	return found, nil
}

// wantedPriority returns that of our rule, or false if there is to be none.
func (r rules) wantedPriority() (int, bool) {
	i := slices.IndexFunc(r.others, func(other netlink.Rule) bool { return other.Priority > 0 })
	if i < 0 {
		return 0, false
	}
	return min(r.others[i].Priority, mainPriority) - 1, true
}

// reconcile puts our rule in its place. It needs no lock, because every process wants the same.
func (r rules) reconcile(h *netlink.Handle) error {
	priority, wanted := r.wantedPriority()
	inPlace := func(ours netlink.Rule) bool { return wanted && ours.Priority == priority }
	if wanted && !slices.ContainsFunc(r.ours, inPlace) {
		err := h.RuleAdd(r.ourRule(priority))
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("add a routing rule: %w", err)
		}
	}
	for _, stale := range slices.DeleteFunc(slices.Clone(r.ours), inPlace) {
		err := h.RuleDel(r.ourRule(stale.Priority))
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("remove a routing rule: %w", err)
		}
	}
	return nil
}

func (r rules) ourRule(priority int) *netlink.Rule {
	rule := netlink.NewRule()
	rule.Family, rule.Priority, rule.Table, rule.Protocol = r.family, priority, replyTable, RouteProtocol
	return rule
}

func removeRules() error {
	h := new(netlink.Handle)
	var err error
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		found, listErr := listRules(h, family)
		found.others = nil
		err = errors.Join(err, listErr, found.reconcile(h))
	}
	return err
}

// tellsApart reports whether a rule may apply to only one of a user's own packet and a sandbox's. The kernel routes
// the first as from lo and an address of the host, and the second as root's.
func tellsApart(r netlink.Rule, uid int) bool {
	ofUser := func(uid uint32) bool { return r.UIDRange.Start <= uid && uid <= r.UIDRange.End }
	return r.Src != nil || r.IifName == "lo" || isSandboxLink(r.IifName) || r.UIDRange != nil && ofUser(uint32(uid)) != ofUser(0)
}

// byTransport reports whether a rule selects by more than a trial lookup can give.
func byTransport(r netlink.Rule) bool {
	return r.Dport != nil || r.Sport != nil || r.IPProto != 0 || r.Tos != 0
}

func byMark(r netlink.Rule) bool { return r.Mark != 0 || r.Mask != nil }

// bySandbox reports whether a rule selects by what only a real packet from the sandbox's address and link has.
func bySandbox(r netlink.Rule, sandbox netip.Addr) bool {
	var source netip.Prefix
	if r.Src != nil {
		source, _ = netipx.FromStdIPNet(r.Src)
	}
	return r.IifName == "lo" || isSandboxLink(r.IifName) || source.Contains(sandbox)
}

// WatchRules signals on the channel when the host's routing rules have changed, until stop is called.
func WatchRules() (changed <-chan struct{}, stop func(), err error) {
	groups := uint32(1<<(unix.RTNLGRP_IPV4_RULE-1) | 1<<(unix.RTNLGRP_IPV6_RULE-1))
	conn, err := rawnetlink.Dial(unix.NETLINK_ROUTE, &rawnetlink.Config{Groups: groups})
	if err != nil {
		return nil, func() {}, fmt.Errorf("watch the host's routing rules: %w", err)
	}
	signals := make(chan struct{}, 1)
	go func() {
		for {
			_, err := conn.Receive()
			if err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			select {
			case signals <- struct{}{}:
			default:
			}
		}
	}()
	return signals, func() { conn.Close() }, nil
}
