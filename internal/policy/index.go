package policy

import (
	"iter"
	"slices"
)

// index finds the rules for a name or an address. Of the rules that differ only in their paths, names has the first,
// which stands for all of them until there is a request to decide.
type index struct {
	names     map[Name][]*Rule
	ports     map[Name]map[uint16][]*Rule // of each key in names that has more than fewRules
	paths     map[string]*pathTree        // by Rule.beforePath
	labels    labelIndex
	addresses addressIndex
}

// fewRules is as many rules as are quicker to scan than to look up.
const fewRules = 16

func newIndex(rules []Rule) index {
	x := index{
		names: make(map[Name][]*Rule, len(rules)), ports: map[Name]map[uint16][]*Rule{},
		paths: map[string]*pathTree{}, labels: labelIndex{},
	}
	for i := range rules {
		if r := &rules[i]; r.ByAddress() {
			x.addresses.add(r)
		} else if r.path == nil || x.addPath(r) {
			x.addName(x.labels.add(r), r)
		}
	}
	return x
}

func (x *index) addName(key Name, r *Rule) {
	rules := append(x.names[key], r)
	x.names[key] = rules
	switch {
	case len(rules) <= fewRules:
		return
	case x.ports[key] == nil:
		x.ports[key] = map[uint16][]*Rule{}
	default:
		rules = rules[len(rules)-1:]
	}
	for _, r := range rules {
		x.ports[key][r.port] = append(x.ports[key][r.port], r)
	}
}

// addPath reports whether r is the first of its tree.
func (x *index) addPath(r *Rule) bool {
	tree := x.paths[r.beforePath()]
	if tree == nil {
		tree = &pathTree{}
		x.paths[r.beforePath()] = tree
	}
	tree.rules = append(tree.rules, r)
	return len(tree.rules) == 1
}

// covering yields the rules that cover name, the most specific first.
func (x *index) covering(name Name) iter.Seq[*Rule] {
	return func(yield func(*Rule) bool) {
		x.labels.keys(name, func(key Name) bool {
			for _, r := range x.names[key] {
				if r.Covers(name) && !yield(r) {
					return false
				}
			}
			return true
		})
	}
}

// find returns a rule that covers name and that accept takes, or nil. It need not try the rules for other ports.
func (x *index) find(name Name, port uint16, accept func(*Rule) bool) (found *Rule) {
	x.labels.keys(name, func(key Name) bool {
		lists := [2][]*Rule{x.names[key]}
		if ports := x.ports[key]; ports != nil {
			lists = [2][]*Rule{ports[port], ports[0]}
		}
		for _, rules := range lists {
			for _, r := range rules {
				if r.Covers(name) && accept(r) {
					found = r
					return false
				}
			}
		}
		return true
	})
	return found
}

// opening returns an allow rule that opens s on name and that accept takes, or nil.
func (x *index) opening(name Name, s Service, accept func(*Rule) bool) *Rule {
	return x.find(name, s.Port, func(r *Rule) bool {
		return (name != HostService || r.name == name) && r.opens(s) && accept(r)
	})
}

// opensWholly reports whether an allow rule opens s on name for any request.
func (x *index) opensWholly(name Name, s Service) bool {
	return x.opening(name, s, func(r *Rule) bool { return !r.aboutRequests() }) != nil
}

// allowing returns the rules that cover name as allow rules.
func (x *index) allowing(name Name) []*Rule {
	rules := slices.Collect(x.covering(name))
	if name == HostService {
		return slices.DeleteFunc(rules, func(r *Rule) bool { return r.name != name })
	}
	return rules
}

// closing returns the deny rule that closes s on name altogether, or nil.
func (x *index) closing(name Name, s Service) *Rule {
	return x.find(name, s.Port, func(r *Rule) bool { return !r.aboutRequests() && r.closes(s) })
}

// restricting returns a deny rule that applies to s on name, if only to some requests, or nil.
func (x *index) restricting(name Name, s Service) *Rule {
	return x.find(name, s.Port, func(r *Rule) bool { return r.closes(s) })
}
