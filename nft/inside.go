package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"os"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// DialIn is Dial for another network namespace, whose file must stay open.
func DialIn(namespace *os.File) (*Conn, error) { return dial(kernelDialer{namespace}) }

// Port is a port of the workload's. Number zero stands for all.
type Port struct {
	Number   uint16
	Protocol uint8
}

// Inside describes a namespace that another engine has made, for the table that is in it.
type Inside struct {
	OwnMark  uint32     // of the sockets that may go anywhere
	Resolver netip.Addr // a loopback address that only those may reach
	// Links are those that the BPF filter is on. On any other, the workload can send nothing.
	Links []net.Interface

	// Who may connect in: Named to any port, Strangers to none, and everybody else to the Published ones.
	Named, Strangers []netip.Prefix
	Published        []Port
}

// insideID is the same in every namespace, so that a later table replaces an earlier one.
const insideID = "guard"

// NewInsideTable describes the table for the namespace that c was dialled in. Nothing changes until Install, which reads inside.
func (c *Conn) NewInsideTable(inside *Inside) *SandboxTable {
	return &SandboxTable{
		conn: c, table: &nftables.Table{Name: tableOf(insideID).Name, Family: nftables.TableFamilyINet}, inside: inside,
		sources: []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}, grants: map[Grant]bool{},
	}
}

func number(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func (f family) is() clause {
	if f == ipv4 {
		return meta(expr.MetaKeyNFPROTO, unix.NFPROTO_IPV4)
	}
	return meta(expr.MetaKeyNFPROTO, unix.NFPROTO_IPV6)
}

// within matches a packet whose address at an offset of its header is in the prefix.
func within(offset uint32, prefix netip.Prefix) clause {
	size := uint32(prefix.Addr().BitLen() / 8)
	return append(familyOf(prefix.Addr()).is(),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: size},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: size, Mask: net.CIDRMask(prefix.Bits(), 8*int(size)), Xor: make([]byte, size)},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: prefix.Masked().Addr().AsSlice()})
}

// fromAny returns clauses that together match the packets whose source is in one of the prefixes. Each is for a range,
// because an IPv6 subnet without one of its addresses is 64 prefixes, and only two ranges.
func fromAny(prefixes []netip.Prefix) (matches []clause) {
	var builder netipx.IPSetBuilder
	for _, prefix := range prefixes {
		builder.AddPrefix(prefix)
	}
	set, _ := builder.IPSet() // an invalid prefix matches nothing
	for _, r := range set.Ranges() {
		f := familyOf(r.From())
		matches = append(matches, append(f.is(),
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: f.source, Len: f.addrType.Bytes},
			&expr.Range{Op: expr.CmpOpEq, Register: 1, FromData: r.From().AsSlice(), ToData: r.To().AsSlice()}))
	}
	return matches
}

func transport(protocol uint8, offset uint32, op expr.CmpOp, value ...byte) clause {
	return append(meta(expr.MetaKeyL4PROTO, protocol),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: uint32(len(value))},
		&expr.Cmp{Op: op, Register: 1, Data: value})
}

func toPort(protocol uint8, op expr.CmpOp, port uint16) clause {
	return transport(protocol, 2, op, binary.BigEndian.AppendUint16(nil, port)...)
}

const loopbackIndex = 1

// discovery matches IPv6's messages about multicast and neighbours, which no ordinary socket can send.
var discovery = transport(unix.IPPROTO_ICMPV6, 0, expr.CmpOpGte, 130)

func (t *SandboxTable) closedChain(name string, hook *nftables.ChainHook) *nftables.Chain {
	return t.conn.nft.AddChain(&nftables.Chain{
		Table: t.table, Name: name, Type: nftables.ChainTypeFilter, Policy: new(nftables.ChainPolicyDrop),
		Hooknum: hook, Priority: nftables.ChainPriorityFilter,
	})
}

// beginInside queues all but the grants, and returns the chain for those.
func (t *SandboxTable) beginInside() *nftables.Chain {
	c, in := t.conn, t.inside
	t.addInput()
	granted := c.nft.AddChain(&nftables.Chain{Table: t.table, Name: "granted"})
	output := t.closedChain(egressChain, nftables.ChainHookOutput)
	isReply := clause{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: 1}, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{1}}}
	c.addRule(output, meta(expr.MetaKeyMARK, number(in.OwnMark)...), accept)
	// The resolver's sockets are in here too, so the workload must not speak to them as their servers. It can bind any
	// loopback address, and with IP_FREEBIND send from any IPv6 address.
	const dnsPort = 53
	asServer := append(meta(expr.MetaKeyOIF, number(loopbackIndex)...), transport(unix.IPPROTO_UDP, 0, expr.CmpOpEq, 0, dnsPort)...)
	c.addRule(output, asServer, within(ipv6.source, netip.PrefixFrom(netip.IPv6Loopback(), 128)), accept)
	c.addRule(output, asServer, ipv6.is(), drop)
	c.addRule(output, asServer, within(ipv4.source, netip.PrefixFrom(in.Resolver, 32)), drop)
	c.addRule(output, isReply, accept)
	c.addRule(output, within(ipv4.destination, netip.PrefixFrom(in.Resolver, 32)), drop)
	c.addRule(output, meta(expr.MetaKeyOIF, number(loopbackIndex)...), accept)
	c.addRule(output, discovery, accept)

	// A datagram without a grant is dropped only at the link. BPF's hook lies between, and puts it on record.
	refused, onLinks := number(in.OwnMark+0x80), tableOf(insideID)
	c.drop(onLinks)
	c.nft.AddTable(onLinks)
	for _, link := range in.Links {
		leaves := meta(expr.MetaKeyOIF, number(uint32(link.Index))...)
		c.addRule(output, leaves, clause{&expr.Verdict{Kind: expr.VerdictJump, Chain: granted.Name}})
		c.addRule(output, leaves, toPort(unix.IPPROTO_UDP, expr.CmpOpNeq, dnsPort),
			clause{&expr.Immediate{Register: 1, Data: refused}, &expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true}}, accept)
		c.addRule(c.nft.AddChain(&nftables.Chain{
			Table: onLinks, Name: link.Name, Type: nftables.ChainTypeFilter,
			Hooknum: nftables.ChainHookEgress, Priority: nftables.ChainPriorityFilter, Device: link.Name,
		}), meta(expr.MetaKeyMARK, refused...), drop)
	}
	return granted
}

func (t *SandboxTable) addInput() {
	c, in := t.conn, t.inside
	input := t.closedChain("ingress", nftables.ChainHookInput)
	c.addRule(input, connectionIs(expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED), accept)
	c.addRule(input, meta(expr.MetaKeyIIF, number(loopbackIndex)...), accept)
	c.addRule(input, discovery, accept)
	for _, match := range fromAny(in.Named) {
		c.addRule(input, match, accept)
	}
	for _, match := range fromAny(in.Strangers) {
		c.addRule(input, match, drop)
	}
	for _, port := range in.Published {
		if port.Number == 0 {
			c.addRule(input, meta(expr.MetaKeyL4PROTO, port.Protocol), accept)
		} else {
			c.addRule(input, toPort(port.Protocol, expr.CmpOpEq, port.Number), accept)
		}
	}
}
