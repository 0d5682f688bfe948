package importer

import (
	"cmp"
	"errors"
	"maps"
	"strings"

	"sbxd/internal/policy"
	"sbxd/internal/policy/jsonc"
)

// importClaude reads sandbox-runtime's settings, or Claude Code's, which have the same "network" under "sandbox".
func (b *builder) importClaude(path string, text []byte) error {
	root, err := jsonc.Parse(path, text)
	if err != nil {
		return err
	}
	others := map[string]bool{}
	object := func(parent string, fields jsonc.Fields) jsonc.Decoder {
		return func(v jsonc.Value) error {
			return v.Map(func(key string, value jsonc.Value) error {
				if decode, ok := fields[key]; ok {
					return value.Wrap(decode(value))
				}
				others[parent+key] = true
				return nil
			})
		}
	}
	each := func(effect policy.Effect, add func(policy.Effect, string)) jsonc.Decoder {
		return jsonc.Each(jsonc.Text(func(text string) error {
			add(effect, strings.TrimSpace(text))
			return nil
		}))
	}
	network := jsonc.Fields{
		"allowedDomains":          each(policy.Allow, b.addClaudeDomain),
		"deniedDomains":           each(policy.Deny, b.addClaudeDomain),
		"deniedResolvedAddresses": each(policy.Deny, b.addClaudeDomain),
	}
	for _, key := range []string{"httpProxyPort", "socksProxyPort", "mitmProxy", "parentProxy"} {
		network[key] = func(jsonc.Value) error {
			b.note(Looser, "the proxy of %s is not imported, and may refuse what the policy allows", key)
			return nil
		}
	}
	runtimeNetwork := maps.Clone(network)
	runtimeNetwork["allowedDomains"] = each(policy.Allow, b.allowRuntimeDomain)
	permission := func(effect policy.Effect, rule string) {
		if domain, ok := webFetchDomain(rule); ok {
			b.addWebFetch(effect, domain)
		} else if strings.HasPrefix(rule, "WebFetch") && effect == policy.Deny {
			b.note(Looser, "the denial of %.100s is about one tool, which a policy cannot tell from another", rule)
		} else {
			tool, _, _ := strings.Cut(rule, "(")
			others["permissions for "+tool] = true
		}
	}
	ask := func(effect policy.Effect, rule string) {
		if strings.HasPrefix(rule, "WebFetch") {
			b.note(Looser, "nobody is asked about %.100s where a rule allows it", rule)
		} else {
			permission(effect, rule)
		}
	}
	err = object("", jsonc.Fields{
		"network": object("network.", runtimeNetwork),
		"sandbox": object("sandbox.", jsonc.Fields{"network": object("sandbox.network.", network)}),
		"permissions": object("permissions.", jsonc.Fields{
			"allow": each(policy.Allow, permission),
			"deny":  each(policy.Deny, permission),
			"ask":   each(policy.Deny, ask),
		}),
	})(root)
	noteKeys(b, "", others, "$schema")
	return root.Wrap(err)
}

func webFetchDomain(rule string) (string, bool) {
	domain, ok := strings.CutPrefix(rule, "WebFetch(domain:")
	domain, closed := strings.CutSuffix(domain, ")")
	return strings.TrimSpace(domain), ok && closed
}

// isSandboxPattern reports whether a pattern has no star, or only where sandbox-runtime takes one.
func isSandboxPattern(pattern string) bool {
	return pattern == "*" || !strings.Contains(strings.TrimPrefix(pattern, "*."), "*")
}

// allowRuntimeDomain leaves out the lone star, which Claude Code takes and sandbox-runtime does not.
func (b *builder) allowRuntimeDomain(effect policy.Effect, text string) {
	if pattern, _ := cutPorts(text); pattern == "*" {
		b.note(LeftOut, "%q, which sandbox-runtime takes only in deniedDomains", text)
		return
	}
	b.addClaudeDomain(effect, text)
}

func (b *builder) addClaudeDomain(effect policy.Effect, text string) {
	pattern, ports := cutPorts(text)
	switch {
	case !isSandboxPattern(pattern) && effect == policy.Allow:
		b.note(LeftOut, "%.100q, since a star there matches nothing in the source", text)
		return
	case effect == policy.Allow && (strings.Contains(pattern, "/") || pattern != text && ports.first != ports.last):
		b.note(LeftOut, "%.100q, since the source takes no path, and no range of addresses or ports", text)
		return
	case pattern == "*" || strings.HasPrefix(pattern, "*."): // at any depth
		pattern = "*" + pattern
		if _, err := policy.Parse(pattern, effect); err != nil && effect == policy.Allow {
			b.note(LeftOut, "%.100q: %s", text, cmp.Or(errors.Unwrap(err), err)) // the error quotes our spelling
			return
		}
	}
	b.addPattern(effect, pattern, ports)
}

// addWebFetch adds a WebFetch permission. Claude Code applies it to sandboxed commands too, unless it has a star that
// only the tool understands.
func (b *builder) addWebFetch(effect policy.Effect, domain string) {
	if isSandboxPattern(domain) || effect == policy.Deny {
		b.addClaudeDomain(effect, domain)
		return
	}
	h, ok := parseHost(domain)
	if !ok || strings.Contains(domain, "**") {
		b.note(LeftOut, "%.100q, which no rule can express", domain)
	} else if b.add(effect, target{methods: []string{"GET"}, scheme: policy.HTTPS, host: h}) {
		b.note(Looser, "every program may GET from %s, and not only the WebFetch tool", h)
	}
}
