package keys

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"sbxd/creds"
	"sbxd/internal/policy"
)

// Remote is a Ring, which may be in another process.
type Remote interface {
	Fetch(ctx context.Context, name string) (Token, error)
	Changed(name string) bool
}

// Injector puts keys into requests and masks them in responses. It opens no file and runs no command.
type Injector struct {
	Notice func(string) // if set, gets lines for the user

	targets []target
	watched []watchedKey
	told    toldOnce
}

type target struct {
	rule      policy.Rule
	injection creds.Injection
}

// NewInjector starts with the tokens in m, and asks remote when one has to be replaced.
func NewInjector(m Manifest, remote Remote) (*Injector, error) {
	in := &Injector{}
	for _, c := range m.Credentials {
		if err := in.add(c, remote); err != nil {
			return nil, fmt.Errorf("the credential %s: %w", c.Name, err)
		}
	}
	// A key for some of a host's paths overwrites one for all of them.
	slices.SortStableFunc(in.targets, func(a, b target) int { return cmp.Compare(a.narrowness(), b.narrowness()) })
	return in, nil
}

func (t target) narrowness() int {
	if t.rule.Narrow() {
		return len(t.rule.String())
	}
	return 0
}

func (in *Injector) add(c Credential, remote Remote) error {
	token, err := c.Token.parse()
	if err != nil {
		return err
	}
	key := creds.NewKey(c.Name, c.Placeholder, remoteSource(c, remote))
	key.Restore(creds.State{Token: token, Issued: c.Issued})
	in.watched = append(in.watched, watchedKey{key, slices.Contains(c.Env, "AWS_SECRET_ACCESS_KEY")})
	for _, i := range c.Injections {
		rules, err := policy.Injection{On: i.On}.Targets()
		if err != nil {
			return err
		}
		injection := creds.Injection{
			Key: key, Header: i.Header, Value: i.Value, Query: i.Query, Path: i.Path, OnlyPlaceholder: i.OnlyPlaceholder,
		}
		if i.Signs {
			injection.SigV4 = &i.SigV4
		}
		if i.Basic {
			injection.BasicUser = &i.BasicUser
		}
		for _, rule := range rules {
			in.targets = append(in.targets, target{rule, injection})
		}
	}
	return nil
}

func remoteSource(c Credential, remote Remote) creds.Source {
	source := creds.Source{Renewable: c.Renewable, Fetch: func(ctx context.Context) (creds.Token, error) {
		token, err := remote.Fetch(ctx, c.Name)
		if err != nil {
			return creds.Token{}, err
		}
		return token.parse()
	}}
	if c.Watched {
		source.Changed = func() bool { return remote.Changed(c.Name) }
	}
	return source
}

// RoundTrip sends an allowed request with the keys that are for it, and returns their names.
func (in *Injector) RoundTrip(
	next http.RoundTripper, request *http.Request, as policy.Request,
) (*http.Response, string, error) {
	next = placeholderWatch{in: in, next: next, original: request, as: as}
	x := creds.Exchange{Next: next, Cut: func() { in.tellCut(as.Name) }}
	for _, t := range in.targets {
		if t.rule.Covers(as.Name) && !slices.Contains(x.Masked, t.injection.Key) {
			x.Masked = append(x.Masked, t.injection.Key)
		}
		if t.rule.Injects(as) {
			x.Injections = append(slices.DeleteFunc(x.Injections, t.isExceptionTo), t.injection)
		}
	}
	if x.Masked == nil {
		response, err := next.RoundTrip(request)
		return response, "", err
	}
	response, err := x.RoundTrip(request)
	return response, strings.Join(x.Used, ","), err
}
