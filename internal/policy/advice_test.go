package policy

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnAllowRuleThatADenyRuleBeatsIsNamed(t *testing.T) {
	for _, c := range []struct {
		allow, deny string
		warns       bool
	}{
		{"a.pkg.test", "*.pkg.test", true},
		{"pkg.test:5432", "pkg.test", true},
		{"udp://pkg.test:123", "pkg.test", true},
		{"*.pkg.test", ".pkg.test", true},
		{"**.pkg.test", ".pkg.test", true},
		{"eu-*.pkg.test", "*.pkg.test", true},
		{"GET https://pkg.test/v1/a", "https://pkg.test/v1/**", true},
		{"192.0.2.7:22", "192.0.2.0/24", true},
		{"192.0.2.0/25", "192.0.2.0/24", true},
		{"pkg.test", "other.test", false},
		{"pkg.test", "pkg.test:80", false},
		{"pkg.test", "https://pkg.test/admin/**", false},
		{"*.pkg.test", "a.pkg.test", false},
		{"**", "pkg.test", false},
		{"192.0.2.0/24", "192.0.2.0/25", false},
	} {
		p := build(t, c.allow, "!"+c.deny)
		lines := p.DenyWarnings(p.Rules().Allow, "remove it")
		if !c.warns {
			require.Empty(t, lines, c)
			continue
		}
		require.Len(t, lines, 1, c)
		require.Contains(t, lines[0], c.allow+" is still refused (denied by rule ")
	}
}

func TestARuleForDockersNameOfTheHostPointsToOurs(t *testing.T) {
	for rules, want := range map[string]string{
		"host.docker.internal:8080":                         "allow host.sbxd.internal:8080",
		"host.containers.internal":                          "allow host.sbxd.internal:PORT",
		"host.docker.internal:8080 host.sbxd.internal:8080": "",
		"docker.internal:8080":                              "",
	} {
		p := build(t, strings.Fields(rules)...)
		_, advice, _ := strings.Cut(strings.Join(p.HostAliasWarnings(p.Rules().Allow), "\n"), "for that, ")
		require.Equal(t, want, advice, rules)
	}
}

func TestWhoseRulesDecideAServiceRecord(t *testing.T) {
	p := build(t, "db.test:5432", "_ldap._tcp.own.test")
	for name, want := range map[Name]Name{
		"_mongodb._tcp.db.test": "db.test", "_http._tcp.closed.test": "closed.test",
		"_ldap._tcp.own.test": "", "_secret._tcp.db.test": "", "x._mongodb._tcp.db.test": "", "_mongodb._tcp": "",
	} {
		host, ok := p.ServiceHost(name)
		require.Equal(t, want != "", ok, name)
		if ok {
			require.Equal(t, want, host)
		}
	}
}
