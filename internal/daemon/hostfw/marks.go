package hostfw

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// MarksOutput names a table that marks packets of the host's own and has them routed again, or returns "".
// Forwarded packets do not pass it, so they would miss a VPN that is chosen by that mark.
func MarksOutput(family byte) (table string, err error) {
	nft, err := dialNftables()
	if err != nil {
		return "", err
	}
	defer nft.close()
	for _, tableFamily := range []byte{unix.NFPROTO_INET, family} {
		chains, err := nft.ask(unix.NFT_MSG_GETCHAIN, netlink.Dump, tableFamily)
		if err != nil {
			return "", fmt.Errorf("list the chains of nftables: %w", err)
		}
		for _, chain := range chains {
			if chain.text(unix.NFTA_CHAIN_TYPE) != "route" {
				continue
			}
			t := &nftTable{nft, tableFamily, chain.text(unix.NFTA_CHAIN_TABLE), map[string][]attributes{}}
			marks, err := t.marks(chain.text(unix.NFTA_CHAIN_NAME))
			if marks || err != nil {
				return t.String(), err
			}
		}
	}
	return legacyMarksOutput(family)
}

// marks reports whether a chain, or one that it leads to, sets a mark other than the connection's.
func (t *nftTable) marks(chain string) (bool, error) {
	if _, seen := t.chains[chain]; seen {
		return false, nil
	}
	if err := t.read(chain); err != nil {
		return false, err
	}
	for _, rule := range t.chains[chain] {
		restores := false
		for name, e := range expressions(rule) {
			switch name {
			case "ct":
				restores = e.number(unix.NFTA_CT_KEY) == unix.NFT_CT_MARK
			case "meta":
				if e.number(unix.NFTA_META_KEY) == unix.NFT_META_MARK && e.has(unix.NFTA_META_SREG) && !restores {
					return true, nil
				}
			case "target":
				if extensionOf(e).name == "MARK" {
					return true, nil
				}
			case "immediate":
				next := verdictOf(e.nested(unix.NFTA_IMMEDIATE_DATA)).chain
				if restores = false; next == "" {
					continue
				}
				if marks, err := t.marks(next); marks || err != nil {
					return marks, err
				}
			}
		}
	}
	return false, nil
}

func legacyMarksOutput(family byte) (table string, err error) {
	f := legacyFamilies[slices.IndexFunc(legacyFamilies, func(f legacyFamily) bool { return f.family == family })]
	names, _ := os.ReadFile("/proc/thread-self/net/" + f.names) // without the module, there is no such file
	if !slices.Contains(strings.Fields(string(names)), "mangle") {
		return "", nil
	}
	base, err := f.readChain("mangle", unix.NF_INET_LOCAL_OUT, "OUTPUT")
	if err != nil {
		return "", fmt.Errorf("read the table mangle of %s: %w", f.program, err)
	}
	if t := base.table.(*legacyTable); t.marks(base.chain) {
		return t.String(), nil
	}
	return "", nil
}

// marks ends because the kernel accepts no loop of chains.
func (t *legacyTable) marks(chain string) bool {
	return slices.ContainsFunc(t.chains[chain], func(r legacyRule) bool {
		next := t.verdict(r).chain
		return r.target.name == "MARK" || next != "" && t.marks(next)
	})
}
