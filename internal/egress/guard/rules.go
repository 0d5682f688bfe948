package guard

import (
	"errors"
	"strings"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/egress/keys"
	"sbxd/internal/policy"
	"sbxd/internal/sys/undo"
)

// Access is what a workload may reach when it starts, and the keys that go with its requests.
type Access struct {
	Policy *policy.Policy
	keys   *keys.Ring
}

// Credentials returns the credentials that have a key.
func (a Access) Credentials() map[string]policy.Credential { return a.keys.Credentials }

// Env returns the variables that hold the keys' placeholders.
func (a Access) Env() []string { return a.keys.Env }

// DefaultEnv returns variables that the keys' clients need, such as AWS's region. A policy's own take precedence.
func (a Access) DefaultEnv() []string { return a.keys.Defaults }

// Access adds the sandbox's deny rules, the administrator's bounds and the keys to some allow rules.
func (g *Guard) Access(allow []string) (Access, error) { return g.access(allow, g.keys) }

// AccessWithoutKeys is Access for a kit's setup.
func (g *Guard) AccessWithoutKeys(allow []string) (Access, error) {
	return g.access(allow, &keys.Ring{})
}

func (g *Guard) access(allow []string, ring *keys.Ring) (Access, error) {
	file, err := parseRules(allow, g.config.Deny)
	if err != nil {
		return Access{}, err
	}
	file.Credentials = ring.Credentials
	p, err := file.Policy(g.config.Inspect, g.config.Admin.Bounds)
	return Access{p, ring}, err
}

func parseRules(allow, deny []string) (*policy.File, error) {
	f := &policy.File{}
	return f, errors.Join(f.Add(policy.Allow, allow...), f.Add(policy.Deny, deny...))
}

// Change adds rules, and returns the policy that is in force afterwards, or nil if nothing has changed.
//
// Allow rules that cannot be applied are taken back, and leave no record. Deny rules stay in force whatever happens,
// and are recorded with the error.
func (g *Guard) Change(allow, deny []string) (*policy.Policy, error) {
	more, err := parseRules(allow, deny)
	if err != nil {
		return nil, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	a := g.attached
	if a == nil {
		return nil, api.Errorf(api.NotRunning, "the sandbox %s is starting or ending", g.config.Name)
	}
	before := a.firewall.Policy()
	after, err := before.With(policy.Allow, more.Allow)
	if err == nil {
		after, err = after.With(policy.Deny, more.Deny)
	}
	if err != nil {
		return nil, err
	}
	change := audit.Record{Kind: audit.Policy, Time: audit.Time{Time: time.Now()}}
	err = new(undo.Stack).Do("rules", func() error { return a.setPolicy(after) }, nil)
	if err != nil {
		after, _ = before.With(policy.Deny, more.Deny) // it has fewer rules than the one that was made above
		more.Allow = nil
		if failure := a.setPolicy(after); failure != nil {
			change.Error = failure.Error()
		}
	}
	a.recordRules(change, audit.Allow, more.Allow)
	a.recordRules(change, audit.Deny, more.Deny)
	return after, err
}

// Warnings says which of the allow rules that Change has just added do not do what they seem to under inForce.
// It gives a line to each of the first few.
func Warnings(inForce *policy.Policy, allow []string) string {
	const most = 20
	added, _ := parseRules(allow, nil) // Change has reported any error
	lines := append(inForce.DenyWarnings(added.Allow, "allow its exact text"), inForce.HostAliasWarnings(added.Allow)...)
	return strings.Join(lines[:min(len(lines), most)], "\n")
}

func (a *attachment) setPolicy(p *policy.Policy) error {
	return a.firewall.SetPolicy(p, a.worker.FollowPolicy)
}

func (a *attachment) recordRules(change audit.Record, verdict audit.Verdict, rules []policy.Rule) {
	for _, rule := range rules {
		change.Verdict, change.Rule = verdict, rule.String()
		a.record(change)
	}
}
