package supervisor

import (
	"context"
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

// firstPolicy fetches the keys, and returns the policy that the sandbox starts with.
func (s *sandbox) firstPolicy() (*policy.Policy, error) {
	file, err := parseRules(s.Run.Allow, s.Run.Deny)
	if err != nil {
		return nil, err
	}
	host := keys.Host{Caller: s.Caller, Env: api.Convert[string](s.Run.HostEnv), Store: keys.OpenStore(s.Paths, s.Caller.UID)}
	if s.keys, err = keys.Open(context.Background(), host, s.Run.Credentials, s.Run.Secrets); err != nil {
		return nil, err
	}
	if s.env, err = s.keys.Guard(api.Convert[string](s.Run.Env)); err != nil {
		return nil, err
	}
	file.Credentials = s.keys.Credentials
	return file.Policy(s.Run.Inspect)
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
