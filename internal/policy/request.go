package policy

import (
	"slices"
	"strings"
)

// Request is an HTTP request as rules see it.
type Request struct {
	Name    Name
	Service Service
	Method  string
	Path    string // as sent, without the query
}

// Request decides one HTTP request.
func (p *Policy) Request(req Request) Verdict {
	paths := readings(req.Path)
	if bounded := p.bounds.request(req, paths); !bounded.Allow {
		return bounded
	}
	if deny, ambiguous := p.deny.closingRequest(req, paths); ambiguous {
		return Verdict{Rule: deny.text, Reason: AmbiguousPath}
	} else if deny != nil {
		return deniedBy(deny)
	}
	if allow := p.allow.openingRequest(req, paths); allow != nil {
		return allowedBy(allow)
	}
	if p.allow.allowing(req.Name) == nil {
		return Verdict{Reason: NoRule, Remedy: remedy(req.Name, req.Service)}
	}
	if paths == nil {
		return Verdict{Reason: AmbiguousPath}
	}
	if rule := requestRemedy(req, paths); rule != "" {
		return Verdict{Reason: NoRule, Remedy: rule}
	}
	return Verdict{Reason: noRequestRule}
}

// openingRequest returns the allow rule that matches the request, or nil.
func (x *index) openingRequest(req Request, paths [][]string) *Rule {
	for _, first := range x.allowing(req.Name) {
		if allow := x.matching(first, paths, func(r *Rule) bool { return r.allows(req, paths) }); allow != nil {
			return allow
		}
	}
	return nil
}

// closingRequest returns the deny rule that matches the request, or that might because its path is ambiguous.
func (x *index) closingRequest(req Request, paths [][]string) (deny *Rule, ambiguous bool) {
	for first := range x.covering(req.Name) {
		if deny := x.matching(first, paths, func(r *Rule) bool { return r.denies(req, paths) }); deny != nil {
			return deny, deny.path != nil && paths == nil
		}
	}
	return nil, false
}

// matching returns first or a rule that it stands for, if accept takes one. It tries only those that might match one
// of the paths.
func (x *index) matching(first *Rule, paths [][]string, accept func(*Rule) bool) *Rule {
	if first.path == nil || paths == nil {
		if accept(first) {
			return first
		}
		return nil
	}
	tree := x.paths[first.beforePath()]
	for _, path := range paths {
		if r := tree.find(path, accept); r != nil {
			return r
		}
	}
	return nil
}

// beforePath returns the text of a rule for names, up to its path.
func (r *Rule) beforePath() string {
	host := 0
	if i := strings.Index(r.text, "://"); i >= 0 {
		host = i + len("://")
	}
	return r.text[:host+strings.IndexByte(r.text[host:], '/')]
}

func (r *Rule) denies(req Request, paths [][]string) bool {
	if !r.closes(req.Service) || r.methods != nil && !slices.Contains(r.methods, strings.ToUpper(req.Method)) {
		return false
	}
	// Many servers ignore the case of a path, so a deny rule must too.
	return r.path == nil || paths == nil || slices.ContainsFunc(paths, func(path []string) bool { return r.path.match(path, sameLetter) })
}

// Allows reports whether the rule, as an allow rule, matches the request however a server might read its path.
func (r Rule) Allows(req Request) bool {
	return r.Covers(req.Name) && r.allows(req, readings(req.Path))
}

func (r *Rule) allows(req Request, paths [][]string) bool {
	if !r.opens(req.Service) || r.methods != nil && !slices.Contains(r.methods, req.Method) {
		return false
	}
	return r.path == nil || paths != nil && !slices.ContainsFunc(paths, func(path []string) bool {
		return !r.path.match(path, func(a, b rune) bool { return a == b })
	})
}

func sameLetter(a, b rune) bool { return a == b || strings.EqualFold(string(a), string(b)) }
