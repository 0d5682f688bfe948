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
	for r := range p.deny.covering(req.Name) {
		if !r.closes(req.Service) || r.methods != nil && !slices.Contains(r.methods, strings.ToUpper(req.Method)) {
			continue
		}
		if r.path != nil && paths == nil {
			return Verdict{Rule: r.text, Reason: AmbiguousPath}
		}
		// Many servers ignore the case of a path, so a deny rule must too.
		if r.path == nil || slices.ContainsFunc(paths, func(path []string) bool { return r.path.match(path, sameLetter) }) {
			return deniedBy(r)
		}
	}
	allowing := p.allowing(req.Name)
	if i := slices.IndexFunc(allowing, func(r *Rule) bool { return r.admits(req, paths) }); i >= 0 {
		return allowedBy(allowing[i])
	}
	if allowing == nil {
		return Verdict{Reason: NoRule, Remedy: remedy(string(req.Name), req.Service)}
	}
	if paths == nil {
		return Verdict{Reason: AmbiguousPath}
	}
	return Verdict{Reason: NoRule, Remedy: req.Method + " " + ruleFor(string(req.Name), req.Service) + pathPattern(paths[0]).String()}
}

// Admits reports whether the rule, as an allow rule, matches the request however a server might read its path.
func (r Rule) Admits(req Request) bool {
	return r.Covers(req.Name) && r.admits(req, readings(req.Path))
}

func (r *Rule) admits(req Request, paths [][]string) bool {
	if !r.opens(req.Service) || r.methods != nil && !slices.Contains(r.methods, req.Method) {
		return false
	}
	return r.path == nil || paths != nil && !slices.ContainsFunc(paths, func(path []string) bool {
		return !r.path.match(path, func(a, b rune) bool { return a == b })
	})
}

func sameLetter(a, b rune) bool { return a == b || strings.EqualFold(string(a), string(b)) }
