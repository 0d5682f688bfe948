package importer

import (
	"slices"
	"strings"
)

// access is what may be sent to a port: a bit for each of httpMethods, one for all other methods, and tunnel.
type access uint16

var httpMethods = [...]string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"}

const (
	otherMethods access = 1 << (len(httpMethods) + iota)
	tunnel              // anything at all
	anyRequest   = tunnel - 1
)

// methods lists those of httpMethods that a has, or returns nil if it has every method.
func (a access) methods() (methods []string) {
	for i, method := range httpMethods {
		if a&anyRequest != anyRequest && a&(1<<i) != 0 {
			methods = append(methods, method)
		}
	}
	return methods
}

// squidRequest is a request as ACLs see it.
type squidRequest struct {
	listed              map[*acl]bool // the ACLs that have its host
	isAddress           bool
	port                int
	method, proto, step string
}

// evaluator decides requests as Squid does. Where an ACL's answer is unknown, it takes the one that refuses.
type evaluator struct {
	*squidConfig
	steps int // how many more ACLs may be evaluated
}

func (e *evaluator) all(terms []term, req *squidRequest, depth int) truth {
	result := yes
	for _, t := range terms {
		matches := e.match(t.acl, req, depth)
		if t.negated {
			matches = -matches
		}
		if result = min(result, matches); result == no {
			break
		}
	}
	return result
}

func (e *evaluator) match(a *acl, req *squidRequest, depth int) truth {
	const deepest = 32
	e.steps -= 1 + len(a.ports) + len(a.words)
	if e.steps < 0 || depth > deepest {
		return unknown
	}
	matches := no
	switch a.subject {
	case aboutName:
		matches = truthOf(req.listed[a])
	case aboutAddress:
		if !req.isAddress && len(a.hosts) > 0 {
			return unknown
		}
		matches = truthOf(req.listed[a])
	case aboutPort:
		matches = truthOf(slices.ContainsFunc(a.ports, func(r portRange) bool { return r.has(req.port) }))
	case aboutWord:
		word := req.method
		switch a.kind {
		case "proto":
			word = req.proto
		case "at_step":
			word = req.step
		}
		matches = truthOf(slices.Contains(a.words, word))
		if word == "" && a.kind == "method" && slices.ContainsFunc(a.words, isOtherMethod) {
			matches = unknown
		}
	case aboutACLs:
		for _, terms := range a.anyOf {
			matches = max(matches, e.all(terms, req, depth+1))
		}
	}
	return max(matches, a.otherwise)
}

func isOtherMethod(method string) bool {
	return method != "CONNECT" && !slices.Contains(httpMethods[:], method)
}

// allows applies http_access: the first rule that matches decides, and if none does, the opposite of the last.
func (e *evaluator) allows(req *squidRequest) bool {
	for _, rule := range e.access {
		if !req.isAddress && rule.deniedRanges() != nil {
			continue // a deny rule of the policy checks the addresses that a name leads to
		}
		matches := e.all(rule.terms, req, 0)
		if matches == yes || matches == unknown && rule.action == "deny" {
			return rule.action == "allow"
		}
	}
	return e.access[len(e.access)-1].action == "deny"
}

// deniedRanges returns a list of addresses, if the rule denies them and no others.
func (r squidRule) deniedRanges() *acl {
	for _, t := range r.terms {
		if r.action == "deny" && t.acl.subject == aboutAddress && !t.negated && t.acl.otherwise == no {
			return t.acl
		}
	}
	return nil
}

// requests returns the methods that are allowed with a protocol.
func (e *evaluator) requests(req squidRequest, proto string) (allowed access) {
	req.proto = proto
	for i, method := range append(httpMethods[:], "") {
		if req.method = method; e.allows(&req) {
			allowed |= 1 << i
		}
	}
	return allowed
}

// decide returns what a sandbox may send to a port: TLS on 443, HTTP on 80, and elsewhere a tunnel or else HTTP.
func (e *evaluator) decide(req squidRequest) access {
	req.method = "CONNECT"
	if req.port != 80 && e.allows(&req) {
		action := "splice"
		if e.bumps {
			action = e.bumpAction(req)
		}
		if action == "splice" && req.port == 443 && !req.isAddress {
			return anyRequest
		}
		if action == "splice" {
			return tunnel | anyRequest
		}
		if action == "bump" && req.port == 443 {
			return e.requests(req, "HTTPS")
		}
	}
	if req.port == 443 {
		return 0
	}
	return e.requests(req, "HTTP")
}

// bumpAction follows ssl_bump through its three steps, to "splice", "bump" or "terminate".
func (e *evaluator) bumpAction(req squidRequest) string {
	fallback, doubtful := "splice", false
	for i, step := range []string{"SSLBUMP1", "SSLBUMP2", "SSLBUMP3"} {
		req.step = step
		action := fallback
		for _, rule := range e.bump {
			looks := rule.action == "peek" || rule.action == "stare"
			matches := e.all(rule.terms, &req, 0)
			if matches == no || looks && i == 2 {
				continue
			}
			if matches == yes || rule.action == "terminate" {
				action = rule.action
				break
			}
			doubtful = doubtful || rule.action != "splice" && rule.action != "peek"
		}
		switch {
		case action == "peek":
		case action == "stare":
			fallback = "bump"
		case action == "terminate":
			return action
		case action == "bump" || strings.HasSuffix(action, "-first") || doubtful:
			return "bump"
		default:
			return "splice"
		}
	}
	return "terminate"
}
