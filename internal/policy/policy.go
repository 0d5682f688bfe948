// Package policy parses rules and policy files, and decides what they allow.
//
// Parse makes Rules, New makes a Policy of them, and the Policy's methods decide. A decision does no I/O and a
// Policy never changes, so the resolver, the firewall and the relay can share one.
package policy

import (
	"fmt"
	"slices"
)

// MaxRules is the most rules that a policy may have.
const MaxRules = 50_000

// Reason says why something is refused.
type Reason string

// The reasons.
const (
	NoRule         Reason = "no rule"
	DeniedByRule   Reason = "denied by rule"
	InvalidName    Reason = "invalid name"
	PrivateAddress Reason = "private address behind a wildcard"
	SpecialAddress Reason = "special address"
	AmbiguousPath  Reason = "ambiguous path"
)

// Verdict is a decision. The zero Verdict denies.
type Verdict struct {
	Allow  bool
	Rule   string // the rule that decided, if one did
	Reason Reason
	Remedy string // a rule that would allow it, if there can be one
}

// Why describes a refusal in a few words.
func (v Verdict) Why() string {
	if v.Reason == DeniedByRule || v.Reason == DeniedByAdmin {
		return string(v.Reason) + " " + v.Rule
	}
	return string(v.Reason)
}

func allowedBy(r *Rule) Verdict { return Verdict{Allow: true, Rule: r.text} }
func deniedBy(r *Rule) Verdict  { return Verdict{Rule: r.text, Reason: DeniedByRule} }

// Rules is what a Policy is made of.
type Rules struct {
	Allow, Deny []Rule
	Watch       []Rule // requests that the relay must see, though they are allowed
	InspectAll  bool
	Bounds      Bounds
}

// Bounds are the administrator's rules. Nothing else in a policy gets past them.
type Bounds struct {
	HasCeiling    bool // with an empty Ceiling, nothing is allowed
	Ceiling, Deny []Rule
}

// Policy is a set of rules, indexed for decisions.
type Policy struct {
	rules              Rules
	allow, deny, watch index
	bounds             bounds
}

// New indexes the rules.
func New(rules Rules) (*Policy, error) {
	if n := len(rules.Allow) + len(rules.Deny); n > MaxRules {
		return nil, errTooManyRules
	}
	return &Policy{rules, newIndex(rules.Allow), newIndex(rules.Deny), newIndex(rules.Watch), newBounds(rules.Bounds)}, nil
}

var errTooManyRules = fmt.Errorf("more than %d rules; cover related hosts with a wildcard or a range", MaxRules)

// Rules returns what the policy was made of.
func (p *Policy) Rules() Rules { return p.rules }

// With returns the policy with more rules. An allow rule also lifts a deny rule of the same text.
func (p *Policy) With(effect Effect, more []Rule) (*Policy, error) {
	texts := map[string]bool{}
	for _, r := range more {
		texts[r.text] = true
	}
	without := func(rules []Rule) []Rule {
		return slices.DeleteFunc(slices.Clone(rules), func(r Rule) bool { return texts[r.text] })
	}
	next := p.rules
	next.Deny = without(next.Deny)
	if effect == Allow {
		next.Allow = append(without(next.Allow), more...)
	} else {
		next.Deny = append(next.Deny, more...)
	}
	return New(next)
}
