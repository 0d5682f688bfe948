package firewall

import (
	"slices"
	"strings"
	"sync"

	"sbxd/dnsguard"
	"sbxd/internal/policy"
)

// guesses tells the names that a client makes up from its search list from those that its user asked for. Under
// ndots:5, each outside name is first tried in every domain of the list, and must be told that it is not there.
type guesses struct {
	mu    sync.Mutex
	stems map[string]bool // the names that guesses were lately made from
}

// isQuiet reports whether a refused name is only told that it is not there, and leaves no record.
//
// Under the usual ndots, a whole name in a domain of the list is asked first and never again, so that must be its refusal.
// Only a guess that stands before an allowed name is then passed over.
func (g *guesses) isQuiet(name policy.Name, files *dnsguard.Files, p *policy.Policy) bool {
	if files.Dots() > 1 {
		return g.isGuess(name, files.SearchList())
	}
	return slices.ContainsFunc(files.SearchList(), func(domain string) bool {
		stem, found := strings.CutSuffix(string(name), "."+domain)
		_, verdict := p.Openings(policy.Name(stem))
		return found && verdict.Allow
	})
}

// isGuess reports whether the name ends in a domain of the list, and has not itself been extended by one.
func (g *guesses) isGuess(name policy.Name, search []string) bool {
	const most = 4096
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stems == nil || len(g.stems) >= most {
		g.stems = map[string]bool{}
	}
	guess := false
	for i, domain := range search {
		if stem, found := strings.CutSuffix(string(name), "."+domain); found {
			guess, g.stems[stem] = true, g.stems[stem] || i == 0
		}
	}
	return guess && !g.stems[string(name)]
}
