package supervisor

import (
	"errors"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/keys"
	"sbxd/internal/policy"
)

func parseRules(allow, deny []string) (*policy.File, error) {
	f := &policy.File{}
	return f, errors.Join(f.Add(policy.Allow, allow...), f.Add(policy.Deny, deny...))
}

// newPolicy returns the policy that a box starts with.
func (s *sandbox) newPolicy(allow []string, ring *keys.Ring) (*policy.Policy, error) {
	file, err := parseRules(allow, s.Run.Deny)
	if err != nil {
		return nil, err
	}
	file.Credentials = ring.Credentials
	return file.Policy(s.Run.Inspect, s.admin.Bounds)
}

// change applies `sbxd allow` and `sbxd deny`.
func (b *box) change(c *api.Change) error {
	more, err := parseRules(c.Allow, c.Deny)
	if err != nil {
		return err
	}
	p, err := b.firewall.Policy().With(policy.Allow, more.Allow)
	if err == nil {
		p, err = p.With(policy.Deny, more.Deny)
	}
	if err != nil {
		return err
	}
	for verdict, rules := range map[audit.Verdict][]policy.Rule{audit.Allow: more.Allow, audit.Deny: more.Deny} {
		for _, rule := range rules {
			b.record(audit.Record{Kind: audit.Policy, Verdict: verdict, Rule: rule.String()})
		}
	}
	return errors.Join(b.firewall.SetPolicy(p), b.writeReadme(p))
}
