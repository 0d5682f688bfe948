// Package egresspolicy turns the resource EgressPolicy into a stored policy. It does no I/O.
package egresspolicy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/policy"
	"sbxd/internal/policy/stored"
)

// Label is the label with which a pod chooses a policy of its namespace.
const Label = "sbxd.internal/policy"

// Object is an EgressPolicy.
type Object struct {
	Metadata struct {
		Namespace, Name string
		Generation      int64
	}
	Spec   Spec
	Status Status
}

// Spec is what the policy's author writes.
type Spec struct {
	Rules
	Kits    []string
	Inspect bool
	OnDeny  api.OnDeny
	Secrets []Source
	Publish []string
}

// Rules is the part of a Spec that is written as in a policy file.
type Rules struct {
	Allow       []string          `json:"allow,omitempty"`
	Deny        []string          `json:"deny,omitempty"`
	Quiet       []string          `json:"quiet,omitempty"`
	Env         map[string]string `json:"env,omitempty"`
	Credentials json.RawMessage   `json:"credentials,omitempty"`
}

// Source says where the key of the credential Name is.
type Source struct {
	Name         string
	SecretKeyRef struct{ Name, Key string }
}

// Compiled is a Spec that is valid.
type Compiled struct {
	Policy    api.Policy // without the sources of its keys
	Sources   []Source   // one for each of its credentials
	Published []api.OpenPort
	file      policy.File
}

// Compile checks a Spec. Kits can only be built-in ones, so that nothing is read from the node.
func Compile(spec Spec) (c Compiled, err error) {
	var loader policy.Loader
	for _, kit := range spec.Kits {
		if !slices.Contains(policy.BuiltInKits(), kit) {
			return c, fmt.Errorf("no kit called %.60q is built in; there are %s", kit, strings.Join(policy.BuiltInKits(), ", "))
		}
		if _, err := loader.LoadKit(kit); err != nil {
			return c, err
		}
	}
	text, err := json.Marshal(spec.Rules)
	if err != nil {
		return c, err
	}
	own, err := policy.ParseFile(policy.Origin{Name: "spec"}, text)
	if err != nil {
		return c, errors.New(strings.TrimLeft(strings.TrimPrefix(err.Error(), "spec"), ":0123456789 ")) // the line is not the author's
	}
	loader.Merge(own)
	c.file, c.Sources = loader.File, spec.Secrets
	if err := keepWithSources(c.file.Credentials, spec.Secrets); err != nil {
		return c, err
	}
	c.Policy = api.Policy{
		Allow: policy.Texts(c.file.Allow), Deny: policy.Texts(c.file.Deny), Quiet: c.file.Quiet, Inspect: spec.Inspect, OnDeny: spec.OnDeny,
		Env: c.file.ContainerEnv(), Credentials: c.file.Credentials,
	}
	c.Published, err = parsePorts(spec.Publish)
	return c, cmp.Or(err, stored.Check(c.Policy))
}

// keepWithSources drops the optional credentials that have no source. Any that stayed would be looked for among the
// node's stored keys, which are those of every namespace.
func keepWithSources(credentials map[string]policy.Credential, sources []Source) error {
	names := slices.Sorted(maps.Keys(credentials))
	for _, source := range sources {
		if !slices.Contains(names, source.Name) {
			return fmt.Errorf("secrets has %.60q, but no credential has that name; the policy and its kits have: %s", source.Name, cmp.Or(strings.Join(names, ", "), "none"))
		}
	}
	for _, name := range names {
		switch {
		case slices.ContainsFunc(sources, func(s Source) bool { return s.Name == name }):
		case credentials[name].Optional:
			delete(credentials, name)
		default:
			return fmt.Errorf("the credential %s has no key; add one of that name to secrets", name)
		}
	}
	return nil
}

func parsePorts(texts []string) (ports []api.OpenPort, err error) {
	for _, text := range texts {
		digits, udp := strings.CutSuffix(text, "/udp")
		number, err := strconv.ParseUint(strings.TrimSuffix(digits, "/tcp"), 10, 16)
		if err != nil || number < 3 {
			return nil, fmt.Errorf(`cannot publish %.20q; write a port from 3 to 65535, as "8080/tcp" or "53/udp"`, text)
		}
		ports = append(ports, api.OpenPort{Port: uint16(number), UDP: udp})
	}
	return ports, nil
}
