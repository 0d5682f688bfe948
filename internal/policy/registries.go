package policy

import (
	"net/url"
	"slices"

	"sbxd/internal/sys/lazy"
)

var printedURL = lazy.Regexp(`(?i)https?://[^\s,|"'<>]+`)

// RegistryHosts returns a rule for the host of each URL in a tool's output. Those that need or can have none are left out.
func RegistryHosts(output string) (rules []string) {
	for _, text := range printedURL().FindAllString(output, -1) {
		u, err := url.Parse(text)
		if err != nil {
			continue
		}
		rule, err := parseTarget(u.Scheme+"://"+u.Host, nil)
		if _, exact := rule.Name(); err == nil && rule.checkAllow() == nil && (exact || rule.prefix.IsSingleIP()) && !slices.Contains(rules, rule.text) {
			rules = append(rules, rule.text)
		}
	}
	return rules
}
