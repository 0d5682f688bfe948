package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestIndexedPathRulesDecideAsEachRuleAloneDoes(t *testing.T) {
	patterns := rapid.SampledFrom(strings.Fields("a b A k ab * ** ** a* *b a*b *a* *a*b* a*a*a %C3%A9 *%C3%89"))
	segments := rapid.SampledFrom(strings.Fields("a b A ab aab aaa ba * ** %E2%84%AA %C3%89 a%C3%A9 a%2fb a;b .. %2e"))
	rule := rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"", "", "GET ", "PUT ", "!", "!PUT "}).Draw(t, "kind") +
			rapid.SampledFrom([]string{"https://a.test/", "https://a.test/", "http://a.test/", "https://*.test/"}).Draw(t, "host") +
			strings.Join(rapid.SliceOfN(patterns, 1, 4).Draw(t, "path"), "/")
	})
	rapid.Check(t, func(t *rapid.T) {
		p := build(t, rapid.SliceOfN(rule, 1, 12).Draw(t, "rules")...)
		for _, path := range rapid.SliceOfN(rapid.SliceOfN(segments, 0, 4), 30, 30).Draw(t, "paths") {
			req := Request{"a.test", WebTLS, "GET", "/" + strings.Join(path, "/")}
			allowed := slices.ContainsFunc(p.rules.Allow, func(r Rule) bool { return r.Allows(req) })
			denied := slices.ContainsFunc(p.rules.Deny, func(r Rule) bool { return r.denies(req, readings(req.Path)) })
			require.Equal(t, allowed && !denied, p.Request(req).Allow, req.Path)
		}
	})
}

func TestARequestIsMatchedAgainstFewOfManyPathRules(t *testing.T) {
	for pattern, path := range map[string]string{
		"/repos/team%d/repo%d/**": "/repos/team99/repo49/pulls",
		"/**/x%d/*/y%d":           "/a/b/x99/c/y49",
		"/files/p%d-%d-*.tgz":     "/files/p99-49-1.0.tgz",
		"/files/*.%d.%d":          "/files/a.99.49",
		"/files/*-%d-%d-*":        "/files/a-99-49-b",
	} {
		var rules []string
		for n := range 5000 {
			rules = append(rules, "GET https://a.test"+fmt.Sprintf(pattern, n%100, n/100))
		}
		p := build(t, rules...)
		req := Request{"a.test", WebTLS, "GET", path}
		require.Equal(t, Verdict{Allow: true, Rule: rules[len(rules)-1]}, p.Request(req))
		require.Len(t, p.allow.allowing(req.Name), 1, "a connection is decided by one rule that stands for all")
		tried := 0
		p.allow.matching(p.allow.allowing(req.Name)[0], readings(path), func(*Rule) bool { tried++; return false })
		require.Equal(t, 1, tried, pattern)
	}
}
