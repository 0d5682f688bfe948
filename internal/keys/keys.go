// Package keys joins a policy's credentials to their sources, and decides which go with a request.
package keys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"sbxd/creds"
	"sbxd/internal/policy"
)

// Ring is one sandbox's keys.
type Ring struct {
	Credentials map[string]policy.Credential // those that have a key
	Env         []string                     // the variables that hold their placeholders
	Files       []string                     // the host's files that hold keys, which the sandbox must not see
	Trusted     []string                     // real paths on the way to those files and to key commands, which it must not change
	Missing     []string                     // optional credentials without a key
	Notices     []string

	targets []target
	values  map[string]string // as they were at the start
}

type target struct {
	rule      policy.Rule
	injection creds.Injection
}

// Open fetches every key, so that one that is missing stops the run before it starts.
func Open(ctx context.Context, host Host, credentials map[string]policy.Credential, secrets map[string]*policy.Secret) (*Ring, error) {
	r := &Ring{Credentials: map[string]policy.Credential{}, values: map[string]string{}}
	for _, name := range slices.Sorted(maps.Keys(credentials)) {
		if err := r.add(ctx, host, name, credentials[name], secrets[name]); err != nil {
			return nil, fmt.Errorf("no key for the credential %s: %w", name, err)
		}
	}
	for _, secret := range secrets {
		for _, part := range secret.Parts() {
			r.noteFiles(host, part)
		}
	}
	// A key for some of a host's paths overwrites one for all of them.
	slices.SortStableFunc(r.targets, func(a, b target) int { return cmp.Compare(a.narrowness(), b.narrowness()) })
	return r, nil
}

func (t target) narrowness() int {
	if t.rule.Narrow() {
		return len(t.rule.String())
	}
	return 0
}

func (r *Ring) add(ctx context.Context, host Host, name string, c policy.Credential, secret *policy.Secret) (err error) {
	if err := errors.Join(policy.CheckSecretName(name), c.Check()); err != nil {
		return err
	}
	source := host.defaultSource(name, c)
	if secret != nil {
		if source, err = host.source(secret); err != nil {
			return err
		}
	}
	key := creds.NewKey(name, c.Placeholder(name), source)
	token, err := key.Get(ctx)
	if _, missing := errors.AsType[missingError](err); missing && c.Optional && secret == nil {
		r.Missing = append(r.Missing, name)
		return nil
	} else if err != nil {
		return err
	}

	var barred []string
	first := len(r.targets)
	for _, i := range c.Inject {
		rules, _ := i.Targets() // checked above
		for _, rule := range rules {
			if host, exact := rule.Name(); exact && token.Permits != nil && !token.Permits(string(host)) {
				barred = append(barred, string(host))
			}
			r.targets = append(r.targets, target{rule, creds.Injection{
				Key: key, Header: i.Header, Value: cmp.Or(i.Value, creds.SecretMark), BasicUser: i.Basic, Query: i.Query,
				OnlyPlaceholder: i.When == policy.WithPlaceholder,
			}})
		}
	}
	if all := len(barred) == len(r.targets)-first; barred != nil {
		problem := fmt.Sprintf("it was stored with --host for other hosts than %s; `sbxd secret ls` shows which",
			strings.Join(slices.Compact(barred), ", "))
		if all {
			return errors.New(problem)
		}
		r.Notices = append(r.Notices, fmt.Sprintf("the key %s is not sent everywhere: %s", name, problem))
	}
	r.Credentials[name], r.values[name] = c, token.Value
	for _, variable := range c.Env {
		r.Env = append(r.Env, variable+"="+key.Placeholder)
	}
	return nil
}

// Guard returns env without the variables that placeholders replace. It fails if another of them holds a key.
func (r *Ring) Guard(env []string) ([]string, error) {
	var kept []string
	for _, variable := range env {
		variableName, value, _ := strings.Cut(variable, "=")
		if slices.ContainsFunc(r.Env, func(ours string) bool { return strings.HasPrefix(ours, variableName+"=") }) {
			continue
		}
		for name, key := range r.values {
			const shortest = 8 // anything shorter could be there by chance
			if len(key) >= shortest && strings.Contains(value, key) {
				return nil, fmt.Errorf(`the variable %s would carry the real key of %s into the sandbox; list it in that credential's "env" instead`,
					variableName, name)
			}
		}
		kept = append(kept, variable)
	}
	return kept, nil
}

// RoundTrip sends an allowed request with the keys that are for it, and returns their names.
func (r *Ring) RoundTrip(next http.RoundTripper, request *http.Request, as policy.Request) (*http.Response, string, error) {
	x := creds.Exchange{Next: next}
	for _, t := range r.targets {
		if t.rule.Covers(as.Name) && !slices.Contains(x.Masked, t.injection.Key) {
			x.Masked = append(x.Masked, t.injection.Key)
		}
		if t.rule.Injects(as) {
			x.Injections = append(x.Injections, t.injection)
		}
	}
	if x.Masked == nil {
		response, err := next.RoundTrip(request)
		return response, "", err
	}
	response, err := x.RoundTrip(request)
	return response, strings.Join(x.Used, ","), err
}
