package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"sbxd/internal/policy/jsonc"
	"sbxd/internal/sys/lazy"
)

// Credential says where a key goes.
type Credential struct {
	Env      []string    `json:"env,omitempty"` // set to the placeholder
	Prefix   string      `json:"prefix,omitempty"`
	Inject   []Injection `json:"inject"`
	Optional bool        `json:"optional,omitempty"`         // without a key, the sandbox runs without the credential
	Unless   string      `json:"unless,omitempty" since:"4"` // another credential; if that has a key, this one is left out
}

// Injection says how a key is added to the requests that match On. With only On, just the placeholder is replaced.
type Injection struct {
	On     string  `json:"on"`
	Header string  `json:"header,omitempty"`
	Value  string  `json:"value,omitempty"`
	Basic  *string `json:"basic,omitempty"` // the user name, which may be empty
	Query  string  `json:"query,omitempty"`
	Path   string  `json:"path,omitempty" since:"4"` // the start of the path, with {secret} in it
	When   When    `json:"when,omitempty"`
	SigV4  *SigV4  `json:"sigv4,omitempty" since:"4"`
}

// When says which matching requests get the key.
type When string

// The choices. Always is the default.
const (
	Always          When = "always"
	WithPlaceholder When = "placeholder"
)

// Placeholder returns what a sandbox has in place of the key called name. It is the same on every run, and tells nothing.
func (c Credential) Placeholder(name string) string {
	if c.Signs() { // there is one set of AWS variables, so the request's host chooses among several credentials
		name = "aws"
	}
	digest := sha256.Sum256([]byte(name))
	return c.Prefix + "sbxdplaceholder" + hex.EncodeToString(digest[:12])
}

// Hosts lists where the key may go.
func (c Credential) Hosts() (hosts []string) {
	for _, i := range c.Inject {
		if !slices.Contains(hosts, i.On) {
			hosts = append(hosts, i.On)
		}
	}
	return hosts
}

var (
	secretName = lazy.Regexp(`^\w[\w.-]*$`)
	keyPrefix  = lazy.Regexp(`^[\w.-]*$`)
)

// CheckSecretName refuses what cannot name a credential or a secret. It does not repeat it, for it may be a key.
func CheckSecretName(name string) error {
	if len(name) > 128 || !secretName().MatchString(name) {
		return errors.New("a secret's name has up to 128 letters, digits, _, - and ., as in GH_TOKEN; its value is never part of a command")
	}
	return nil
}

// Check refuses a credential that could not work.
func (c Credential) Check() error {
	if len(c.Inject) == 0 {
		return errors.New(`a credential needs "inject", to say where its key goes`)
	}
	if len(c.Prefix) > 64 || !keyPrefix().MatchString(c.Prefix) {
		return errors.New(`"prefix" has up to 64 letters, digits, dots, dashes and underscores`)
	}
	for _, name := range c.Env {
		if err := CheckEnvName(name); err != nil {
			return err
		}
	}
	for _, i := range c.Inject {
		if _, err := i.Targets(); err != nil {
			return err
		}
	}
	return c.checkSigning()
}

// framingHeaders are net/http's to write.
var framingHeaders = []string{"host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "trailer"}

// Targets checks the injection, and returns the rules in On.
func (i Injection) Targets() ([]Rule, error) {
	ways := slices.DeleteFunc([]bool{i.Header != "", i.Basic != nil, i.Query != "", i.Path != ""},
		func(set bool) bool { return !set })
	switch {
	case i.On == "":
		return nil, errors.New(`an injection needs "on", the host that gets the key`)
	case len(ways) > 1:
		return nil, errors.New(`an injection has one of "header", "basic", "query" and "path"`)
	case i.Header != "" && (!httpguts.ValidHeaderFieldName(i.Header) || slices.Contains(framingHeaders, strings.ToLower(i.Header))):
		return nil, fmt.Errorf("a key cannot go in a header called %q", shorten(i.Header))
	case i.Value != "" && (i.Header == "" || !strings.Contains(i.Value, "{secret}") || !httpguts.ValidHeaderFieldValue(i.Value)):
		return nil, errors.New(`"value" goes with "header", and is one line with {secret} in it, as in "Bearer {secret}"`)
	case strings.ContainsFunc(i.Value, func(r rune) bool { return r > unicode.MaxASCII }):
		return nil, errors.New(`"value" has a character that is not ASCII, perhaps an invisible one; type it again`)
	case i.Basic != nil && strings.Contains(*i.Basic, ":"):
		return nil, errors.New(`"basic" is the user name alone; the key is the password`)
	case i.When != "" && i.When != Always && i.When != WithPlaceholder:
		return nil, errors.New(`"when" is "always" or "placeholder"`)
	}
	if err := cmp.Or(i.checkSigV4(), i.checkPath()); err != nil {
		return nil, err
	}
	rules, err := Parse(i.On, Allow)
	for _, r := range rules {
		if r.name == "" || r.scheme == TCP || r.scheme == UDP {
			return nil, fmt.Errorf("a key cannot go to %s; it needs a host name, and HTTP or HTTPS", r)
		}
	}
	if err == nil {
		err = i.checkPathFits(rules)
	}
	return rules, err
}

// Injects reports whether a key for this target goes with the request: in the clear only if the rule says http://.
func (r Rule) Injects(req Request) bool {
	return (req.Service.Scheme == HTTPS || r.scheme == HTTP) && r.Allows(req)
}

// Narrow reports whether the rule covers only some requests to its host.
func (r Rule) Narrow() bool { return r.aboutRequests() }

func (f *File) decodeCredentials(v jsonc.Value) error {
	return v.Map(func(name string, v jsonc.Value) error {
		var c Credential
		err := v.Object(jsonc.Fields{
			"env":      jsonc.Strings(&c.Env),
			"prefix":   jsonc.String(&c.Prefix),
			"unless":   jsonc.String(&c.Unless),
			"optional": jsonc.Bool(&c.Optional),
			"inject": jsonc.Each(func(v jsonc.Value) error {
				i, err := decodeInjection(v)
				c.Inject = append(c.Inject, i)
				return err
			}),
		})
		if err != nil {
			return err
		}
		return f.addCredential(name, c)
	})
}

func decodeInjection(v jsonc.Value) (i Injection, err error) {
	err = v.Object(jsonc.Fields{
		"on": jsonc.String(&i.On), "header": jsonc.String(&i.Header), "value": jsonc.String(&i.Value),
		"basic": jsonc.Text(func(user string) error { i.Basic = &user; return nil }),
		"query": jsonc.String(&i.Query), "path": jsonc.String(&i.Path), "when": jsonc.String(&i.When),
		"sigv4": i.decodeSigV4,
	})
	if err == nil {
		_, err = i.Targets()
	}
	return i, err
}

func (f *File) addCredential(name string, c Credential) error {
	if err := errors.Join(CheckSecretName(name), c.Check()); err != nil {
		return err
	}
	f.mergeCredential(name, c)
	return nil
}

// mergeCredential adds to a credential of the same name: the key goes everywhere that either says.
func (f *File) mergeCredential(name string, c Credential) {
	if earlier, ok := f.Credentials[name]; ok {
		c.Env, c.Inject = slices.Concat(earlier.Env, c.Env), slices.Concat(earlier.Inject, c.Inject)
		if c.Unless != earlier.Unless { // one of the files needs the key in any case
			c.Unless = ""
		}
		if c.Optional = c.Optional && earlier.Optional; c.Prefix == "" {
			c.Prefix = earlier.Prefix
		}
	}
	f.Credentials = merged(f.Credentials, map[string]Credential{name: c})
}

// AddSecretFlag adds the credential of `--secret ENV@HOST[,HOST]`.
func (f *File) AddSecretFlag(text string) error {
	name, hosts, ok := strings.Cut(text, "@")
	if name = strings.TrimSpace(name); !ok || CheckSecretName(name) != nil {
		return errors.New("--secret takes a variable's name and its hosts, as in GH_TOKEN@api.github.com; never the key itself")
	}
	return f.addCredential(name, Credential{Env: []string{name}, Inject: []Injection{{On: hosts}}})
}

// watched returns the rules that the credentials' keys go to.
func watched(credentials map[string]Credential) (rules []Rule, err error) {
	for _, name := range sortedKeys(credentials) {
		for _, i := range credentials[name].Inject {
			targets, err := i.Targets()
			if err != nil {
				return nil, err
			}
			rules = append(rules, targets...)
		}
	}
	return rules, nil
}
