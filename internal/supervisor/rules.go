package supervisor

import (
	"errors"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/policy"
)

func parseRules(allow, deny []string) (policy.Rules, error) {
	var f policy.File
	err := errors.Join(f.Add(policy.Allow, allow...), f.Add(policy.Deny, deny...))
	return policy.Rules{Allow: f.Allow, Deny: f.Deny}, err
}

func (s *sandbox) firstPolicy() (*policy.Policy, error) {
	rules, err := parseRules(s.Run.Allow, s.Run.Deny)
	if err != nil {
		return nil, err
	}
	return policy.New(rules)
}

// change applies `sbxd allow` and `sbxd deny`.
func (s *sandbox) change(c *api.Change) error {
	more, err := parseRules(c.Allow, c.Deny)
	if err != nil {
		return err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	p, err := s.firewall.Policy().With(policy.Allow, more.Allow)
	if err == nil {
		p, err = p.With(policy.Deny, more.Deny)
	}
	if err != nil {
		return err
	}
	for verdict, rules := range map[audit.Verdict][]policy.Rule{audit.Allow: more.Allow, audit.Deny: more.Deny} {
		for _, rule := range rules {
			s.journal.record(audit.Record{Kind: audit.Policy, Verdict: verdict, Rule: rule.String()})
		}
	}
	return errors.Join(s.firewall.SetPolicy(p), s.writeReadme(p))
}
