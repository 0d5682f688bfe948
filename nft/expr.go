package nft

import (
	"encoding/binary"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// clause is a part of a rule: a match or an action.
type clause = []expr.Any

var (
	accept = clause{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop   = clause{&expr.Verdict{Kind: expr.VerdictDrop}}
)

func (c *Conn) addRule(chain *nftables.Chain, clauses ...clause) {
	c.nft.AddRule(&nftables.Rule{Table: chain.Table, Chain: chain, Exprs: slices.Concat(clauses...)})
}

// meta matches a packet whose key starts with value.
func meta(key expr.MetaKey, value ...byte) clause {
	return clause{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value}}
}

// anyBit matches if what load puts in register 1 has a bit of mask set.
func anyBit(load expr.Any, mask ...byte) clause {
	zero := make([]byte, len(mask))
	return clause{
		load,
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(mask)), Mask: mask, Xor: zero},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: zero},
	}
}

func connectionIs(states uint32) clause {
	return anyBit(&expr.Ct{Key: expr.CtKeySTATE, Register: 1}, binary.NativeEndian.AppendUint32(nil, states)...)
}
