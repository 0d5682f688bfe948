package importer

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"sbxd/internal/policy"
)

// dockerKit has the network rules of each version of a kit: Network in 1, Permissions in 2, and Capabilities in 3.
// Early kits of version 2 have Caps in place of Permissions.
type dockerKit struct {
	Version      string             `yaml:"schemaVersion"`
	Network      dockerNetwork      `yaml:"network"`
	Permissions  dockerPermissions  `yaml:"permissions"`
	Caps         dockerPermissions  `yaml:"caps"`
	Capabilities []dockerCapability `yaml:"capabilities"`
	Others       otherKeys          `yaml:",inline"`
}

type dockerNetwork struct {
	Allow  []dockerEntry `yaml:"allowedDomains"`
	Deny   []dockerEntry `yaml:"deniedDomains"`
	Others otherKeys     `yaml:",inline"`
}

type dockerPermissions struct {
	Network dockerLists `yaml:"network"`
	Others  otherKeys   `yaml:",inline"`
}

type dockerLists struct {
	Allow  []dockerEntry `yaml:"allow"`
	Deny   []dockerEntry `yaml:"deny"`
	Others otherKeys     `yaml:",inline"`
}

type dockerCapability struct {
	Type   string    `yaml:"type"`
	Config yaml.Node `yaml:"config"`
	Group  *struct {
		Capabilities []dockerCapability `yaml:"capabilities"`
	} `yaml:"group"`
}

type dockerPhases struct {
	Runtime dockerLists `yaml:"runtime"`
	Others  otherKeys   `yaml:",inline"`
}

// dockerEntry is a host, or hosts with conditions on their requests.
type dockerEntry struct {
	Hosts   []string  `yaml:"hosts"`
	Methods []string  `yaml:"methods"`
	Paths   []string  `yaml:"paths"`
	Others  otherKeys `yaml:",inline"`
}

func (e *dockerEntry) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		e.Hosts = []string{node.Value}
		return nil
	}
	type fields dockerEntry
	err := node.Decode((*fields)(e))
	if err == nil && len(e.Hosts) == 0 {
		err = fmt.Errorf("line %d: expected a host, such as example.com:443", node.Line)
	}
	return err
}

func (b *builder) importDocker(path string, text []byte) error {
	var kit dockerKit
	if err := yaml.Unmarshal(text, &kit); err != nil {
		return yamlError(path, text, err)
	}
	if kit.Version != "1" && kit.Version != "2" && kit.Version != "3" {
		return fmt.Errorf("%s: its schemaVersion is %.20q, and only 1, 2 and 3 can be imported", path, kit.Version)
	}
	b.addDockerLists("network.", dockerLists(kit.Network))
	b.addDockerLists("permissions.network.", kit.Permissions.Network)
	b.addDockerLists("caps.network.", kit.Caps.Network)
	if err := b.addDockerCapabilities(kit.Capabilities, false); err != nil {
		return yamlError(path, text, err)
	}
	noteKeys(b, "caps.", kit.Caps.Others)
	noteKeys(b, "permissions.", kit.Permissions.Others)
	noteKeys(b, "", kit.Others, "kind", "name", "displayName", "description", "version", "licenses", "sourceURL")
	for _, key := range []string{"extends", "mixins", "kits"} {
		if _, ok := kit.Others[key]; ok {
			b.note(Looser, "the kits in %q are not read, and their deny rules are missing; import them too", key)
		}
	}
	return nil
}

// addDockerCapabilities takes only the deny rules of a group, because Docker decides at each start whether it applies.
func (b *builder) addDockerCapabilities(capabilities []dockerCapability, inGroup bool) error {
	for _, c := range capabilities {
		switch {
		case c.Group != nil:
			if err := b.addDockerCapabilities(c.Group.Capabilities, true); err != nil {
				return err
			}
		case strings.HasPrefix(c.Type, "com.docker.sandbox/network-policy@"):
			var phases dockerPhases
			if err := c.Config.Decode(&phases); err != nil {
				return err
			}
			if inGroup {
				b.note(Stricter, "a group of capabilities may not apply, so only its deny rules are kept")
				phases.Runtime.Allow = nil
			}
			b.addDockerLists("config.runtime.", phases.Runtime)
			noteKeys(b, "config.", phases.Others)
		default:
			b.note(LeftOut, "the capability %.100s", c.Type)
		}
	}
	return nil
}

func (b *builder) addDockerLists(parent string, lists dockerLists) {
	for _, e := range lists.Allow {
		b.addDockerEntry(policy.Allow, e)
	}
	for _, e := range lists.Deny {
		b.addDockerEntry(policy.Deny, e)
	}
	noteKeys(b, parent, lists.Others)
}

func (b *builder) addDockerEntry(effect policy.Effect, e dockerEntry) {
	for _, text := range e.Hosts {
		switch {
		case e.Methods == nil && e.Paths == nil && len(e.Others) == 0:
			b.addDockerHost(effect, text)
		case b.addDockerRequests(effect, text, e):
		case effect == policy.Allow:
			b.note(LeftOut, "the requests to %.100s that no rule can express", text)
		default:
			b.note(Stricter, "every request to %.100s is denied, and not only some", text)
			b.addDockerHost(effect, text)
		}
	}
}

// addDockerRequests adds the rules for an entry with methods, or reports that there can be none.
func (b *builder) addDockerRequests(effect policy.Effect, text string, e dockerEntry) bool {
	pattern, ports := cutDockerPorts(text)
	h, ok := parseHost(pattern)
	unknownMethod := func(method string) bool { return !slices.Contains(httpMethods[:], method) }
	methods := e.Methods
	if slices.Equal(methods, []string{"ANY"}) {
		methods = nil
	}
	if !ok || len(e.Methods) == 0 || len(e.Others) > 0 || slices.ContainsFunc(methods, unknownMethod) {
		return false
	}
	paths := e.Paths
	if paths == nil {
		paths = []string{"/**"}
	}
	ok = len(paths) > 0
	for _, path := range paths {
		t := target{methods: methods, host: h, path: path}
		if ports != allPorts {
			t.port, t.scheme = ports.first, policy.HTTPS
		}
		if t.port == 80 {
			t.scheme = policy.HTTP
		}
		// A rule whose path is only slashes is about every path.
		plain := strings.HasPrefix(path, "/") && strings.Trim(path, "/") != "" && !strings.ContainsAny(path, ", \t\n[{%")
		if _, err := policy.Parse(t.String(), effect); err != nil || !plain || ports != allPorts && ports.first != ports.last {
			ok = false
			continue
		}
		b.add(effect, t)
		if effect == policy.Allow && path != "/**" {
			b.note(Looser, "a path here matches with or without a slash at its end")
		}
	}
	return ok
}

func cutDockerPorts(text string) (string, portRange) {
	pattern, ports := cutPorts(strings.TrimSpace(text))
	if pattern == "*" {
		pattern = string(everyName)
	}
	return pattern, ports
}

func (b *builder) addDockerHost(effect policy.Effect, text string) {
	pattern, ports := cutDockerPorts(text)
	if pattern == "host.docker.internal" && effect == policy.Allow {
		b.note(LeftOut, "%s; for a port of the host, add %s:PORT", text, policy.HostService)
		return
	}
	known := len(b.Allow)
	b.addPattern(effect, pattern, ports)
	isPortRange := ports.first != ports.last && (ports != allPorts || strings.HasSuffix(text, ":*"))
	if len(b.Allow) > known && (isPortRange || strings.HasPrefix(pattern, "**.") || strings.Contains(pattern, "/")) {
		b.note(Looser, "%s is allowed as written, though some releases of Docker do not enforce that form in a kit", text)
	}
}
