package guard

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"sbxd/internal/audit"
	"sbxd/internal/egress/keys"
	"sbxd/internal/policy"
)

// Replacement is a policy that takes the place of the one in force.
type Replacement struct {
	Allow, Deny []string
	Quiet       []string
	Inspect     bool
	Bounds      policy.Bounds
	Credentials map[string]policy.Credential
	Secrets     map[string]*policy.Secret
}

// Replace is for a Guard that is attached. Calls must not overlap with any other but Activity.
//
// The rules change even if a key is missing, and then no key is sent. Other keys cut the relay's connections.
func (g *Guard) Replace(ctx context.Context, r Replacement) (Access, error) {
	ring, c := g.keys, &g.config
	var keysErr error
	if !reflect.DeepEqual(r.Credentials, c.Credentials) || !reflect.DeepEqual(r.Secrets, c.Secrets) || len(ring.Missing) > 0 {
		if ring, keysErr = keys.Open(ctx, c.keyHost(), r.Credentials, r.Secrets); keysErr != nil {
			ring, r.Credentials = &keys.Ring{}, nil
		} else if reflect.DeepEqual(ring.Credentials, g.keys.Credentials) && reflect.DeepEqual(r.Secrets, c.Secrets) {
			ring.Close()
			ring = g.keys
		}
	}
	c.Deny, c.Inspect, c.Admin.Bounds, c.Credentials, c.Secrets = r.Deny, r.Inspect, r.Bounds, r.Credentials, r.Secrets
	access, err := g.access(r.Allow, ring)
	if err != nil { // the old rules must not stay
		if ring != g.keys {
			ring.Close()
		}
		c.Deny, c.Credentials = nil, nil     // so the next call opens the keys again
		access, _ = g.AccessWithoutKeys(nil) // with no rules, it cannot fail
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	a, old := g.attached, g.keys
	before := a.firewall.Policy().Rules()
	err = errors.Join(keysErr, err, g.journal.setQuiet(r.Quiet), a.setPolicy(access.Policy))
	if g.keys = access.keys; g.keys != old {
		a.worker.SetKeys(g.keys)
		old.Close()
	}
	change, after := audit.Record{Kind: audit.Policy, Time: audit.Time{Time: time.Now()}}, access.Policy.Rules()
	a.recordRules(change, audit.Allow, added(before.Allow, after.Allow))
	a.recordRules(change, audit.Deny, added(before.Deny, after.Deny))
	change.Reason = "the rule was removed"
	a.recordRules(change, audit.Deny, added(after.Allow, before.Allow))
	a.recordRules(change, audit.Allow, added(after.Deny, before.Deny))
	return access, err
}

// added returns the rules that are only in after.
func added(before, after []policy.Rule) []policy.Rule {
	had := map[string]bool{}
	for _, rule := range before {
		had[rule.String()] = true
	}
	return slices.DeleteFunc(slices.Clone(after), func(rule policy.Rule) bool { return had[rule.String()] })
}
