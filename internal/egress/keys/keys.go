// Package keys joins a policy's credentials to their sources, and decides which go with a request.
//
// It has two halves, which can be in different processes. A Ring holds the sources, and so reads files and runs
// commands. An Injector handles the workload's requests; it starts from the Ring's Manifest, and can be replaced.
package keys

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sbxd/creds"
	"sbxd/internal/api"
	"sbxd/internal/policy"
)

// Ring is one sandbox's keys and their sources. The zero Ring has none. It is safe for concurrent use.
type Ring struct {
	Credentials map[string]policy.Credential // those that have a key
	Env         []string                     // the variables that hold their placeholders
	Defaults    []string                     // other variables that their clients need, unless a policy sets them
	Files       []string                     // the host's files that hold keys, which the sandbox must not see
	Trusted     []string                     // real paths on the way to those files and to key commands, which it must not change
	Missing     []string                     // optional credentials without a key
	Notices     []string

	keys     map[string]heldKey // not changed after Open
	leftOut  []leftOutKey
	withheld []string // the names of variables that are not passed to the sandbox
	renewals renewals
}

type heldKey struct {
	key    *creds.Key
	source creds.Source
	first  string // its value at the start
	region string // of the AWS profile that it came from, if any
}

// Open fetches every key, so that one that is missing stops the run before it starts.
func Open(ctx context.Context, host Host, credentials map[string]policy.Credential, secrets map[string]*policy.Secret) (*Ring, error) {
	r := &Ring{Credentials: map[string]policy.Credential{}, keys: map[string]heldKey{}}
	host.renewals = &r.renewals
	// A command that the workload can change must not run even once. AWS's files are known only afterwards.
	if host.CheckFiles != nil {
		if err := new(Ring).checkFiles(host, secrets); err != nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(credentials)) {
		if err := r.add(ctx, host, name, credentials[name], secrets[name]); err != nil {
			r.Close()
			var code api.Code
			if isMissing(err) {
				code = api.NotFound
			}
			return nil, api.Errorf(code, "no key for the credential %s: %w", name, err)
		}
	}
	r.applyUnless()
	r.setAWSVariables(host)
	if err := r.checkFiles(host, secrets); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Ring) add(ctx context.Context, host Host, name string, c policy.Credential, secret *policy.Secret) error {
	if err := errors.Join(policy.CheckSecretName(name), c.Check()); err != nil {
		return err
	}
	source, aws, err := host.sourceFor(name, c, secret)
	if err != nil {
		return err
	}
	key := creds.NewKey(name, c.Placeholder(name), source)
	token, err := host.firstToken(ctx, key)
	if isMissing(err) && c.Optional && secret == nil {
		r.Missing = append(r.Missing, name)
		return nil
	} else if err != nil {
		return err
	}

	if excluded, all := excludedHosts(c, token); excluded != nil {
		problem := fmt.Sprintf("it was stored with --host for other hosts than %s; `sbxd secret ls` shows which",
			strings.Join(excluded, ", "))
		if all {
			return errors.New(problem)
		}
		r.Notices = append(r.Notices, fmt.Sprintf("the key %s is not sent everywhere: %s", name, problem))
	}
	r.Credentials[name] = c
	held := heldKey{key: key, source: source, first: token.Value}
	if aws != nil {
		found := aws.lastFound()
		r.recordAWSFiles(host, found)
		held.region = found.Region
	}
	r.keys[name] = held
	for _, variable := range c.Env {
		r.Env = append(r.Env, variable+"="+key.Placeholder)
	}
	return nil
}

// excludedHosts returns the hosts that c names and token may not go to, and whether c names no others.
func excludedHosts(c policy.Credential, token creds.Token) (excluded []string, all bool) {
	all = true
	for _, i := range c.Inject {
		rules, _ := i.Targets() // the credential has been checked
		for _, rule := range rules {
			host, exact := rule.Name()
			if exact && token.Permits != nil && !token.Permits(string(host)) {
				excluded = append(excluded, string(host))
			} else {
				all = false
			}
		}
	}
	return slices.Compact(excluded), all
}

// Guard returns env without the variables that placeholders replace. It fails if another of them holds a key.
func (r *Ring) Guard(env []string) ([]string, error) {
	var passed []string
	for _, variable := range env {
		variableName, value, _ := strings.Cut(variable, "=")
		if r.controls(variableName) {
			continue
		}
		for name, held := range r.keys {
			if holdsKey(value, held.first) {
				return nil, fmt.Errorf(`the variable %s would carry the real key of %s into the sandbox; list it in that credential's "env" instead`,
					variableName, name)
			}
		}
		passed = append(passed, variable)
	}
	return r.withoutLeftOut(passed)
}

// controls reports whether a variable of that name is the Ring's to set, or to keep out.
func (r *Ring) controls(name string) bool {
	return slices.Contains(r.withheld, name) ||
		slices.ContainsFunc(r.Env, func(ours string) bool { return strings.HasPrefix(ours, name+"=") })
}

// holdsKey reports whether text has the key in it, or any one of a set of AWS keys.
func holdsKey(text, key string) bool {
	const shortest = 8 // anything shorter could be there by chance
	return slices.ContainsFunc(creds.Parts(key), func(part string) bool {
		return len(part) >= shortest && strings.Contains(text, part)
	})
}
