package keys

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"sbxd/creds"
	"sbxd/internal/policy"
)

// Manifest is all that an Injector needs, as plain data. It holds real keys.
type Manifest struct {
	Credentials []Credential
}

// Credential is a key and the places where it goes.
type Credential struct {
	Name, Placeholder string
	Env               []string // the variables that hold the placeholder
	Injections        []Injection
	Renewable         bool           // a server's refusal is a reason to fetch it again
	Watched           bool           // its source can change, so Remote.Changed is asked before each use
	Token             Token          // the zero Token if it must be fetched before use
	Issued            []creds.Issued // the tokens to mask, among them the current one
}

// Injection is a policy.Injection without its pointer: codecs drop a pointer to an empty user name.
type Injection struct {
	On              string
	Header, Value   string
	Basic           bool
	BasicUser       string
	Query, Path     string
	OnlyPlaceholder bool
	Signs           bool
	SigV4           creds.SigV4
}

// Token is a key's value for some time. Print it nowhere.
type Token struct {
	Value   string
	Expires time.Time // zero for never
	Hosts   []string  // the names and wildcards that it may go to; empty for every host
}

func plainToken(t creds.Token) Token {
	return Token{Value: t.Value, Expires: t.Expires, Hosts: t.Hosts}
}

// parse turns the token's hosts into a check.
func (t Token) parse() (creds.Token, error) {
	token := creds.Token{Value: t.Value, Expires: t.Expires, Hosts: t.Hosts}
	if len(t.Hosts) == 0 {
		return token, nil
	}
	rules, err := parseHosts(t.Hosts)
	if err != nil {
		return creds.Token{}, err
	}
	token.Permits = func(host string) bool {
		name := policy.Name(strings.ToLower(strings.TrimSuffix(host, ".")))
		return slices.ContainsFunc(rules, func(r policy.Rule) bool { return r.Covers(name) })
	}
	return token, nil
}

func plainInjection(i policy.Injection) Injection {
	plain := Injection{
		On: i.On, Header: i.Header, Value: cmp.Or(i.Value, creds.SecretMark), Query: i.Query, Path: i.Path,
		OnlyPlaceholder: i.When == policy.WithPlaceholder,
	}
	if s := i.SigV4; s != nil {
		plain.Signs, plain.SigV4 = true, creds.SigV4(*s)
	}
	if i.Basic != nil {
		plain.Basic, plain.BasicUser = true, *i.Basic
	}
	return plain
}

// Manifest describes the keys as they are now. Take a new one for each Injector.
func (r *Ring) Manifest() Manifest {
	var m Manifest
	for _, name := range slices.Sorted(maps.Keys(r.keys)) {
		held := r.keys[name]
		state := held.key.State()
		c := Credential{
			Name: name, Placeholder: held.key.Placeholder, Env: r.Credentials[name].Env,
			Renewable: held.source.Renewable, Watched: held.source.Changed != nil,
			Token: plainToken(state.Token), Issued: state.Issued,
		}
		for _, i := range r.Credentials[name].Inject {
			c.Injections = append(c.Injections, plainInjection(i))
		}
		m.Credentials = append(m.Credentials, c)
	}
	return m
}

// Fetch asks a credential's source again. However often it is called, a command or a token server is asked no more
// often than a single Injector would ask; in between, Fetch repeats the last answer.
func (r *Ring) Fetch(ctx context.Context, name string) (Token, error) {
	held, ok := r.keys[name]
	if !ok {
		return Token{}, fmt.Errorf("the sandbox has no credential called %.128q", name)
	}
	token, err := held.key.Renew(ctx)
	return plainToken(token), err
}

// Changed reports whether the file or stored secret behind a credential has changed since the last Fetch.
// So a Ring serves one Injector at a time.
func (r *Ring) Changed(name string) bool {
	changed := r.keys[name].source.Changed
	return changed != nil && changed()
}
