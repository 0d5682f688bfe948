package importer

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"go4.org/netipx"

	"sbxd/internal/policy"
)

type ciliumObject struct {
	Kind  string      `yaml:"kind"`
	Spec  yaml.Node   `yaml:"spec"`
	Specs []yaml.Node `yaml:"specs"`
	Items []yaml.Node `yaml:"items"` // of a list, as kubectl prints one
}

type ciliumSpec struct {
	Egress     []ciliumRule `yaml:"egress"`
	EgressDeny []ciliumRule `yaml:"egressDeny"`
	Others     otherKeys    `yaml:",inline"`
}

type ciliumRule struct {
	FQDNs    []ciliumName  `yaml:"toFQDNs"`
	CIDRs    []string      `yaml:"toCIDR"`
	CIDRSets []ciliumRange `yaml:"toCIDRSet"`
	Entities []string      `yaml:"toEntities"`
	Ports    []ciliumPorts `yaml:"toPorts"`
	Others   otherKeys     `yaml:",inline"`
}

type ciliumName struct {
	Name    string `yaml:"matchName"`
	Pattern string `yaml:"matchPattern"`
}

type ciliumRange struct {
	CIDR   string    `yaml:"cidr"`
	Except []string  `yaml:"except"`
	Others otherKeys `yaml:",inline"`
}

// ciliumPeers are the keys that select destinations inside a cluster or a cloud account.
var ciliumPeers = []string{"toEndpoints", "toServices", "toNodes", "toGroups"}

func (b *builder) importCilium(path string, text []byte) error {
	var specs []ciliumSpec
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var object ciliumObject
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			specs, err = b.appendSpecs(specs, object)
		}
		if err != nil {
			return yamlError(path, text, err)
		}
	}
	if len(specs) == 0 {
		return fmt.Errorf("%s: it has no Cilium policy with a spec", path)
	}
	if len(specs) > 1 {
		b.note(Looser, "the rules of %d policies are merged, whichever pods each of them selects", len(specs))
	}
	lookups := ciliumLookups(specs)
	for _, spec := range specs {
		for _, rule := range spec.Egress {
			if lookups == nil && len(rule.FQDNs) > 0 {
				b.note(Looser, "toFQDNs opens only what a DNS rule lets a pod look up, and this file has no such rule")
			}
			b.allowCilium(rule, lookups)
		}
		for _, rule := range spec.EgressDeny {
			b.denyCilium(rule)
		}
		noteKeys(b, "", spec.Others, "endpointSelector", "nodeSelector", "description", "labels")
	}
	return nil
}

func (b *builder) appendSpecs(specs []ciliumSpec, object ciliumObject) ([]ciliumSpec, error) {
	objects := []ciliumObject{object}
	for _, node := range object.Items {
		var item ciliumObject
		if err := node.Decode(&item); err != nil {
			return nil, err
		}
		objects = append(objects, item)
	}
	for _, o := range objects {
		if o.Kind != "CiliumNetworkPolicy" && o.Kind != "CiliumClusterwideNetworkPolicy" {
			if o.Kind != "" && o.Items == nil {
				b.note(LeftOut, "each %.100s", o.Kind)
			}
			continue
		}
		for _, node := range append([]yaml.Node{o.Spec}, o.Specs...) {
			if node.IsZero() {
				continue
			}
			var spec ciliumSpec
			if err := node.Decode(&spec); err != nil {
				return nil, err
			}
			specs = append(specs, spec)
		}
	}
	return specs, nil
}

// pattern returns the selector with our wildcards, which are Cilium's but for the lone star.
func (n ciliumName) pattern() string {
	if pattern := strings.TrimSpace(n.Pattern); pattern == "*" && n.Name == "" {
		return string(everyName)
	}
	// A star in matchName is no wildcard, so it must not parse as one.
	return strings.TrimSpace(cmp.Or(strings.ReplaceAll(n.Name, "*", `\*`), n.Pattern))
}

// ciliumLookups returns the names that the DNS rules let pods look up, or nil if there is no such rule.
func ciliumLookups(specs []ciliumSpec) *nameSet {
	var patterns []string
	for _, spec := range specs {
		for _, rule := range spec.Egress {
			for _, ports := range rule.Ports {
				for _, name := range ports.Rules.DNS {
					patterns = append(patterns, name.pattern())
				}
			}
		}
	}
	return newNameSet(patterns)
}

// selectsAll reports whether the rule names no destination. Its ports then apply to all of them.
func (r ciliumRule) selectsAll() bool {
	return r.FQDNs == nil && r.CIDRs == nil && r.CIDRSets == nil && r.Entities == nil && len(r.Ports) > 0 &&
		!slices.ContainsFunc(ciliumPeers, func(key string) bool { _, ok := r.Others[key]; return ok })
}

// ciliumPatterns returns the destinations of a rule.
func (b *builder) ciliumPatterns(effect policy.Effect, rule ciliumRule) []string {
	patterns := slices.Clone(rule.CIDRs)
	for _, name := range rule.FQDNs {
		patterns = append(patterns, name.pattern())
	}
	for _, set := range rule.CIDRSets {
		ranges, ok := set.ranges()
		if !ok {
			b.noteMissing(effect, "an entry of toCIDRSet that has more than cidr and except, or a range that is not valid")
		}
		patterns = append(patterns, ranges...)
	}
	world := rule.selectsAll()
	for _, entity := range rule.Entities {
		switch {
		case entity == "world" || entity == "all":
			world = true
		case entity == "world-ipv4" && effect == policy.Deny:
			patterns = append(patterns, "0.0.0.0/0")
		case entity == "world-ipv6" && effect == policy.Deny:
			patterns = append(patterns, "::/0")
		default:
			b.noteMissing(effect, fmt.Sprintf("the entity %.100s", entity))
		}
	}
	if world {
		patterns = append(patterns, string(everyName))
	}
	if world && effect == policy.Allow {
		b.note(Stricter, "the world is every public name here, and no bare address")
	}
	return patterns
}

func (r ciliumRange) ranges() (ranges []string, ok bool) {
	whole, ok := parsePrefix(r.CIDR)
	if !ok || len(r.Others) > 0 {
		return nil, false
	}
	var builder netipx.IPSetBuilder
	builder.AddPrefix(whole)
	for _, text := range r.Except {
		hole, _ := parsePrefix(text) // the builder reports one that is not valid
		builder.RemovePrefix(hole)
	}
	set, err := builder.IPSet()
	if err != nil {
		return nil, false
	}
	for _, prefix := range set.Prefixes() {
		ranges = append(ranges, prefix.String())
	}
	return ranges, true
}

func (b *builder) allowCilium(rule ciliumRule, lookups *nameSet) {
	isForDNS := len(rule.Ports) > 0 && !slices.ContainsFunc(rule.Ports, func(p ciliumPorts) bool { return p.Rules.DNS == nil })
	if isForDNS {
		return // a sandbox has a resolver of its own
	}
	if len(rule.Others) > 0 { // the key may restrict the rule, as icmps and authentication do
		noteKeys(b, "each egress rule with ", rule.Others)
		return
	}
	var hosts []host
	for _, pattern := range b.ciliumPatterns(policy.Allow, rule) {
		h, ok := parseHost(pattern)
		switch {
		case !ok:
			b.note(LeftOut, "%.100q, which no rule can express", pattern)
		case h.isAddress() || rule.FQDNs == nil || lookups.covers(h):
			hosts = append(hosts, h)
		default:
			b.note(Stricter, "of %s, only what the DNS rules let a pod look up is kept", h)
			hosts = append(hosts, lookups.within(h)...)
		}
	}
	if len(rule.Ports) == 0 {
		rule.Ports = []ciliumPorts{{}}
	}
	for _, ports := range rule.Ports {
		b.allowCiliumPorts(hosts, ports)
	}
}

func (b *builder) denyCilium(rule ciliumRule) {
	for _, key := range slices.Sorted(maps.Keys(rule.Others)) {
		if key == "icmps" { // no rule allows ICMP
			b.note(LeftOut, "egressDeny.icmps")
		} else {
			b.noteMissing(policy.Deny, "egressDeny."+key)
		}
	}
	if _, ok := rule.Others["icmps"]; ok && len(rule.Ports) == 0 {
		return
	}
	var ports []ciliumPort
	for _, p := range rule.Ports {
		ports = append(ports, p.listed()...)
	}
	if ports == nil {
		ports = []ciliumPort{{}}
	}
	for _, pattern := range b.ciliumPatterns(policy.Deny, rule) {
		for _, port := range ports {
			b.denyCiliumPort(pattern, port)
		}
	}
}
