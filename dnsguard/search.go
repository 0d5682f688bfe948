package dnsguard

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// Backtracker is an Asker that decides on an alias in the light of those before it.
// Each name from the search list is the first alias of a chain of its own.
type Backtracker interface {
	// Backtrack forgets the aliases that MayAsk has seen. The Answer has those that count in the end.
	Backtrack()
}

// candidates lists the names that are tried for name, in the C library's order.
func (c *config) candidates(name string, kind Type) (names []string) {
	dots := strings.Count(name, ".")
	if dots > 0 && !kind.isAddress() { // programs ask for other records by their full names
		return []string{name}
	}
	add := func(candidate string) {
		const longest = 253
		if len(candidate) <= longest && !slices.Contains(names, candidate) {
			names = append(names, candidate)
		}
	}
	if dots >= c.ndots {
		add(name)
	}
	for _, domain := range c.search {
		add(strings.TrimSuffix(name+"."+domain, "."))
	}
	if dots > 0 || !c.noTLDQuery || len(names) == 0 {
		add(name)
	}
	if len(names) == 0 {
		return []string{name}
	}
	return names
}

// search is the resolution of one name through the search list.
type search struct {
	*Resolver
	config *config
	asker  Asker
	name   string
}

// run returns the answer for the first candidate that has one. A candidate that the asker forbids is passed over.
func (s search) run(ctx context.Context, kind Type) Answer {
	candidates := s.config.candidates(s.name, kind)
	var misses []Answer
	listFailed := false
	for i, candidate := range candidates {
		searched := candidate != s.name
		if searched && listFailed {
			continue
		}
		answer := s.try(ctx, candidate, kind)
		switch {
		case answer.Stopped && searched && len(answer.Aliases) == 1:
			// Only a name without a dot is likely to have meant this candidate.
			if strings.Contains(s.name, ".") {
				continue
			}
		case answer.Stopped || answer.hasRecords():
			return answer
		case answer.Err != nil:
			listFailed = listFailed || searched && !errors.Is(answer.Err, rcodeError(dns.RcodeServerFailure))
		case !answer.Missing && i < len(candidates)-1 && s.hasOtherFamily(ctx, candidate, kind):
			return answer
		}
		misses = append(misses, answer)
	}
	if candidates[0] == s.name {
		return misses[0]
	}
	return mostTelling(misses)
}

func (s search) try(ctx context.Context, candidate string, kind Type) Answer {
	if asker, ok := s.asker.(Backtracker); ok {
		asker.Backtrack()
	}
	var start Answer
	if candidate != s.name {
		start.Aliases = []string{candidate}
	}
	return s.follow(ctx, s.config, start, s.name, kind, s.asker.MayAsk)
}

// hasOtherFamily keeps a name's IPv4 and IPv6 addresses from coming from two different hosts. The C library asks for
// both at once, and stops at the first candidate that has either.
func (s search) hasOtherFamily(ctx context.Context, candidate string, kind Type) bool {
	switch {
	case kind == AAAA:
		return s.try(ctx, candidate, A).hasRecords()
	case kind == A && !s.config.noAAAA:
		return s.try(ctx, candidate, AAAA).hasRecords()
	}
	return false
}

// mostTelling picks among answers without records. That a name does not exist is said only if all agree.
func mostTelling(misses []Answer) Answer {
	for _, tells := range []func(Answer) bool{
		func(a Answer) bool { return a.Stopped },
		func(a Answer) bool { return !a.Missing && a.Err == nil },
		func(a Answer) bool { return a.Err != nil },
	} {
		if i := slices.IndexFunc(misses, tells); i >= 0 {
			return misses[i]
		}
	}
	return misses[len(misses)-1]
}

func (a Answer) hasRecords() bool { return len(a.Addrs)+len(a.others) > 0 }

func (t Type) isAddress() bool { return t == A || t == AAAA }
