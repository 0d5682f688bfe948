package importer

import (
	"slices"
	"strings"

	"sbxd/internal/policy"
)

// nameSet is a list of names and wildcards that limits another. The nil set has every name.
type nameSet struct {
	hosts []host
	rules []policy.Rule
}

// newNameSet returns nil for no patterns, and drops those that no rule can express.
func newNameSet(patterns []string) *nameSet {
	if len(patterns) == 0 {
		return nil
	}
	s := &nameSet{}
	for _, pattern := range patterns {
		if h, ok := parseHost(pattern); ok && !h.isAddress() {
			rules, _ := policy.Parse(string(h), policy.Deny) // parseHost has parsed it
			s.hosts, s.rules = append(s.hosts, h), append(s.rules, rules...)
		}
	}
	return s
}

// covers reports whether the set has every name that h matches.
func (s *nameSet) covers(h host) bool {
	if s == nil {
		return true
	}
	// No pattern has a ? in it, so only a wildcard matches one.
	samples := []policy.Name{policy.Name(strings.Replace(strings.Replace(string(h), "**", "*", 1), "*", "?", 1))}
	if strings.HasPrefix(string(h), "**") {
		samples = append(samples, "?."+samples[0])
	}
	return !slices.ContainsFunc(samples, func(name policy.Name) bool {
		return !slices.ContainsFunc(s.rules, func(r policy.Rule) bool { return r.Covers(name) })
	})
}

// within returns the members of the set that h covers.
func (s *nameSet) within(h host) []host {
	outer := newNameSet([]string{string(h)})
	return slices.DeleteFunc(slices.Clone(s.hosts), func(member host) bool { return !outer.covers(member) })
}
