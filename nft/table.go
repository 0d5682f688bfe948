package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// Grant opens one port on one address.
type Grant struct {
	To       netip.AddrPort
	Protocol uint8 // an IP protocol number
}

// Range opens or closes a block of addresses. Open ones must not overlap each other, nor closed ones each other.
type Range struct {
	Prefix   netip.Prefix
	Protocol uint8
	Port     uint16 // zero for every port
	Open     bool
}

// SandboxTable is one sandbox's table. It drops every packet from the sandbox's link that is not granted.
// It remembers what it holds, so that it can be installed again after somebody flushes the ruleset.
type SandboxTable struct {
	conn    *Conn
	table   *nftables.Table
	link    string
	inside  *Inside // in place of link
	sources []netip.Addr
	grants  map[Grant]bool
	ranges  []Range
}

const egressChain = "egress"

func tableOf(id string) *nftables.Table {
	return &nftables.Table{Name: "sbxd-" + id, Family: nftables.TableFamilyNetdev}
}

// NewSandboxTable describes the table for the sandbox id behind link, whose packets must come from one of the sources.
// Nothing changes until Install.
func (c *Conn) NewSandboxTable(id, link string, sources []netip.Addr) *SandboxTable {
	return &SandboxTable{conn: c, table: tableOf(id), link: link, sources: sources, grants: map[Grant]bool{}}
}

// RemoveSandboxTable removes the table of the sandbox id, if it is there.
func (c *Conn) RemoveSandboxTable(id string) error { return c.remove(tableOf(id)) }

// family is what differs between IPv4 and IPv6.
type family struct {
	suffix                        string
	etherType                     uint16
	addrType                      nftables.SetDatatype
	protocol, source, destination uint32 // offsets in the header
}

var (
	ipv4 = family{"4", unix.ETH_P_IP, nftables.TypeIPAddr, 9, 12, 16}
	ipv6 = family{"6", unix.ETH_P_IPV6, nftables.TypeIP6Addr, 6, 8, 24}
)

func familyOf(addr netip.Addr) family {
	if addr.Is4() {
		return ipv4
	}
	return ipv6
}

func (t *SandboxTable) set(name string, f family) *nftables.Set {
	return &nftables.Set{
		Table: t.table, Name: name + f.suffix,
		KeyType: nftables.MustConcatSetType(f.addrType, nftables.TypeInetProto, nftables.TypeInetService),
	}
}

// key joins the fields of a set's key, each padded to whole registers.
func key(addr netip.Addr, protocol uint8, port uint16) []byte {
	return append(binary.BigEndian.AppendUint16(append(addr.AsSlice(), protocol, 0, 0, 0), port), 0, 0)
}

// Install replaces the table in one transaction, with the given ranges and the grants so far.
func (t *SandboxTable) Install(ranges []Range) error {
	t.ranges = ranges
	c := t.conn
	c.drop(t.table)
	c.nft.AddTable(t.table)
	chain := t.begin()
	for _, source := range t.sources {
		f := familyOf(source)
		granted := grantElements(slices.Collect(maps.Keys(t.grants)), f)
		if err := t.addSet(chain, source, t.set("granted", f), granted, accept); err != nil {
			return err
		}
		if err := errors.Join(t.addRanges(chain, source, false), t.addRanges(chain, source, true)); err != nil {
			return err
		}
	}
	err := c.commit()
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT) {
		return lacks("the netdev family of nftables (CONFIG_NF_TABLES_NETDEV)", err)
	} else if err != nil {
		return fmt.Errorf("install the nftables table %s: %w", t.table.Name, err)
	}
	return nil
}

// begin queues all but the grants, and returns the chain for those.
func (t *SandboxTable) begin() *nftables.Chain {
	if t.inside != nil {
		return t.beginInside()
	}
	return t.conn.nft.AddChain(&nftables.Chain{
		Table: t.table, Name: egressChain, Type: nftables.ChainTypeFilter, Policy: new(nftables.ChainPolicyDrop),
		Hooknum: nftables.ChainHookIngress, Priority: nftables.ChainPriorityFilter, Device: t.link,
	})
}

// from matches the packets of a source.
func (t *SandboxTable) from(source netip.Addr) clause {
	f := familyOf(source)
	if t.inside != nil {
		return f.is()
	}
	return append(meta(expr.MetaKeyPROTOCOL, binary.BigEndian.AppendUint16(nil, f.etherType)...),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: f.source, Len: f.addrType.Bytes},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: source.AsSlice()})
}

func (t *SandboxTable) addRanges(chain *nftables.Chain, source netip.Addr, open bool) error {
	var elements []nftables.SetElement
	for _, r := range t.ranges {
		if r.Open != open || r.Prefix.Addr().Is4() != source.Is4() {
			continue
		}
		lastPort := r.Port
		if r.Port == 0 {
			lastPort = math.MaxUint16
		}
		elements = append(elements, nftables.SetElement{
			Key: key(r.Prefix.Addr(), r.Protocol, r.Port), KeyEnd: key(netipx.PrefixLastIP(r.Prefix), r.Protocol, lastPort),
		})
	}
	if elements == nil {
		return nil
	}
	name, verdict := "closed", drop
	if open {
		name, verdict = "open", accept
	}
	set := t.set(name, familyOf(source))
	set.Interval, set.Concatenation = true, true
	return t.addSet(chain, source, set, elements, verdict)
}

// addSet queues a set, and the rule that gives the verdict to packets from source to a member.
func (t *SandboxTable) addSet(chain *nftables.Chain, source netip.Addr, set *nftables.Set, elements []nftables.SetElement, verdict clause) error {
	if err := t.conn.nft.AddSet(set, nil); err != nil {
		return err
	}
	f := familyOf(source)
	size := f.addrType.Bytes
	afterAddr := unix.NFT_REG32_00 + size/4
	t.conn.addRule(chain, t.from(source), clause{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: f.destination, Len: size},
		&expr.Payload{DestRegister: afterAddr, Base: expr.PayloadBaseNetworkHeader, Offset: f.protocol, Len: 1},
		&expr.Payload{DestRegister: afterAddr + 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Lookup{SourceRegister: 1, SetName: set.Name, SetID: set.ID},
	}, verdict)
	return inMessages(t.conn.nft.SetAddElements, set, elements)
}

// inMessages keeps each list of elements within the 64 KiB that a netlink attribute can hold.
func inMessages(queue func(*nftables.Set, []nftables.SetElement) error, set *nftables.Set, elements []nftables.SetElement) error {
	const most = 512
	for some := range slices.Chunk(elements, most) {
		if err := queue(set, some); err != nil {
			return err
		}
	}
	return nil
}

func grantElements(grants []Grant, f family) (elements []nftables.SetElement) {
	for _, g := range grants {
		if familyOf(g.To.Addr()) == f {
			elements = append(elements, nftables.SetElement{Key: key(g.To.Addr(), g.Protocol, g.To.Port())})
		}
	}
	return elements
}

// Update opens the grants that map to true and closes the others, in one transaction.
func (t *SandboxTable) Update(changes map[Grant]bool) error {
	var added, removed []Grant
	for g, open := range changes {
		if open && !t.grants[g] {
			added, t.grants[g] = append(added, g), true
		} else if !open && t.grants[g] {
			removed = append(removed, g)
			delete(t.grants, g)
		}
	}
	for _, source := range t.sources {
		f := familyOf(source)
		if err := errors.Join(inMessages(t.conn.nft.SetAddElements, t.set("granted", f), grantElements(added, f)),
			inMessages(t.conn.nft.SetDeleteElements, t.set("granted", f), grantElements(removed, f))); err != nil {
			return err
		}
	}
	if t.conn.commit() != nil {
		return t.Install(t.ranges) // somebody has changed or removed the table
	}
	return nil
}

// Repair installs the table again if its rules are gone.
func (t *SandboxTable) Repair() error {
	if t.conn.hasRules(t.table, egressChain) {
		return nil
	}
	return t.Install(t.ranges)
}
