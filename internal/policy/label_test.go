package policy

import (
	"fmt"
	"net/netip"
	"path"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestStarInALabel(t *testing.T) {
	const rule, region = "*-aiplatform.googleapis.com", "us-east5-aiplatform.googleapis.com"
	allows := func(p *Policy, url string) bool {
		v, err := p.Check(url)
		require.NoError(t, err)
		return v.Allow
	}
	var keyed File
	require.NoError(t, keyed.AddSecretFlag("TOKEN@"+rule))
	withKey, err := keyed.Policy(false, Bounds{})
	require.NoError(t, err)
	target := withKey.Rules().Watch[0]
	for name, want := range map[string]bool{
		region: true, "aiplatform.googleapis.com": false, "a.b-aiplatform.googleapis.com": false, "googleapis.com": false,
		"storage.googleapis.com": false, "a-aiplatform.storage.googleapis.com": false, "a-aiplatformx.googleapis.com": false,
	} {
		require.Equal(t, want, allows(build(t, rule), name), name)
		require.Equal(t, want, allows(build(t, "GET https://"+rule+"/v1/**"), "https://"+name+"/v1/x"), name)
		require.Equal(t, !want, allows(build(t, "**", "!"+rule), name), name)
		require.Equal(t, want, allows(bounded(t, []string{"**"}, []string{rule}, true), name), name)
		require.Equal(t, want, target.Injects(Request{Name(name), WebTLS, "GET", "/"}), name)
	}
	opening, _ := withKey.Connect(region, WebTLS)
	require.True(t, opening.Inspect)
	require.Equal(t, PrivateAddress, withKey.AtAddress(region, opening, netip.MustParseAddr("10.0.0.1"), false).Reason)
	require.False(t, allows(build(t, "h*.sbxd.internal"), string(HostService)))
	_, err = withKey.Check(rule)
	require.ErrorContains(t, err, "not a wildcard")
}

func TestLabelPatternsAgreeWithGlobs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		patterns := rapid.SliceOfN(rapid.StringMatching(`[ab]{0,2}\*[ab]{0,2}\.(a\.)?test`), 1, 8).Draw(t, "patterns")
		name := rapid.StringMatching(`[ab]{1,4}\.(a\.)?test`).Draw(t, "name")
		want := slices.DeleteFunc(slices.Clone(patterns), func(pattern string) bool {
			matches, _ := path.Match(pattern, name)
			return !matches || Name(pattern).parent() != Name(name).parent()
		})
		var got []string
		for r := range build(t, patterns...).allow.covering(Name(name)) {
			got = append(got, r.text)
		}
		require.ElementsMatch(t, want, got)
	})
}

func TestManyLabelPatternsTakeFewLookups(t *testing.T) {
	var rules []string
	for i := range 5000 {
		rules = append(rules, fmt.Sprintf("*-%d.a.test", i))
	}
	x, steps := build(t, rules...).allow, 0
	x.labels.keys("eu-4321.a.test", func(Name) bool { steps++; return true })
	require.Less(t, steps, 10)
}
