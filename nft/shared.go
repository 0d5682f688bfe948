package nft

import (
	"errors"
	"fmt"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// SharedName is the name of the shared table.
const SharedName = "sbxd"

var sharedTable = &nftables.Table{Name: SharedName, Family: nftables.TableFamilyINet}

const notARouterChain = "not_a_router"

// Shared describes the table that all sandboxes in a network namespace have in common.
type Shared struct {
	LinkPrefix string   // starts the name of every sandbox's veth
	NotARouter bool     // drop forwarded IPv4 that is no sandbox's, because forwarding is on for their sake alone
	Routed     []string // links whose packets the host forwarded before, and still should
}

// InstallShared replaces the shared table.
func (c *Conn) InstallShared(s Shared) error {
	c.drop(sharedTable)
	c.nft.AddTable(sharedTable)
	chain := func(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority) *nftables.Chain {
		return c.nft.AddChain(&nftables.Chain{Table: sharedTable, Name: name, Type: kind, Hooknum: hook, Priority: priority})
	}
	filter := func(name string, hook *nftables.ChainHook) *nftables.Chain {
		return chain(name, nftables.ChainTypeFilter, hook, nftables.ChainPriorityFilter)
	}
	from, to := meta(expr.MetaKeyIIFNAME, []byte(s.LinkPrefix)...), meta(expr.MetaKeyOIFNAME, []byte(s.LinkPrefix)...)

	c.addRule(filter("input", nftables.ChainHookInput), from, drop)

	output := filter("output", nftables.ChainHookOutput)
	c.addRule(output, to, connectionIs(expr.CtStateBitRELATED), accept) // "unreachable" and "too big"
	c.addRule(output, to, drop)

	forward := filter("forward", nftables.ChainHookForward)
	c.addRule(forward, from, to, drop)
	c.addRule(forward, from, isSYN, clampMSS)
	c.addRule(forward, to, isSYN, clampMSS)
	c.addRule(forward, from, connectionIs(expr.CtStateBitINVALID), drop) // it would leave without masquerade
	c.addRule(forward, from, accept)
	c.addRule(forward, to, connectionIs(expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED), accept)
	c.addRule(forward, to, drop)
	if s.NotARouter {
		others := c.nft.AddChain(&nftables.Chain{Table: sharedTable, Name: notARouterChain})
		for _, link := range s.Routed {
			c.addRule(others, meta(expr.MetaKeyIIFNAME, append([]byte(link), 0)...), accept)
		}
		c.addRule(others, meta(expr.MetaKeyNFPROTO, unix.NFPROTO_IPV4), drop)
		c.addRule(forward, clause{&expr.Verdict{Kind: expr.VerdictJump, Chain: notARouterChain}})
	}

	c.addRule(chain("postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource),
		from, clause{&expr.Masq{}})

	err := c.commit()
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP) {
		return lacks("NAT in nftables (modules nft_ct, nft_chain_nat and nft_masq; CONFIG_NFT_CT, CONFIG_NFT_MASQ)", err)
	} else if err != nil {
		return fmt.Errorf("install the nftables table %s: %w", sharedTable.Name, err)
	}
	return nil
}

const tcpFlagsOffset, tcpFlagSYN, tcpOptionMSS = 13, 0x02, 2

var isSYN = append(meta(expr.MetaKeyL4PROTO, unix.IPPROTO_TCP),
	anyBit(&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: tcpFlagsOffset, Len: 1}, tcpFlagSYN)...)

// clampMSS keeps segments within the route's MTU, for paths that drop the ICMP that would say so.
var clampMSS = clause{
	&expr.Rt{Register: 1, Key: expr.RtTCPMSS},
	&expr.Byteorder{SourceRegister: 1, DestRegister: 1, Op: expr.ByteorderHton, Len: 2, Size: 2},
	&expr.Exthdr{SourceRegister: 1, Op: expr.ExthdrOpTcpopt, Type: tcpOptionMSS, Offset: 2, Len: 2},
}

// HasShared reports whether the shared table has its rules.
func (c *Conn) HasShared() bool {
	return c.hasRules(sharedTable, "input") && c.hasRules(sharedTable, "postrouting")
}

// HasNotARouter reports whether the shared table was installed with NotARouter.
func (c *Conn) HasNotARouter() bool { return c.hasRules(sharedTable, notARouterChain) }

// Routed returns the Routed with which the shared table was installed.
func (c *Conn) Routed() (links []string) {
	rules, _ := c.nft.GetRules(sharedTable, &nftables.Chain{Name: notARouterChain}) // without the chain, there are none
	for _, rule := range rules {
		if len(rule.Exprs) < 2 {
			continue
		}
		key, _ := rule.Exprs[0].(*expr.Meta)
		name, _ := rule.Exprs[1].(*expr.Cmp)
		if key != nil && name != nil && key.Key == expr.MetaKeyIIFNAME {
			links = append(links, unix.ByteSliceToString(name.Data))
		}
	}
	return links
}

// RemoveShared removes the shared table, if it is there.
func (c *Conn) RemoveShared() error { return c.remove(sharedTable) }

func (c *Conn) remove(table *nftables.Table) error {
	if _, err := c.nft.ListTableOfFamily(table.Name, table.Family); errors.Is(err, unix.ENOENT) {
		return nil
	}
	c.drop(table)
	if err := c.commit(); err != nil {
		return fmt.Errorf("remove the nftables table %s: %w", table.Name, err)
	}
	return nil
}
