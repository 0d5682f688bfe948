package policy

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAKeysPathMustFitItsRule(t *testing.T) {
	for on, fits := range map[string]bool{
		"a.test": true, "https://a.test/**": true, "https://a.test/bot*/send": true, "https://a.test/*/send": true,
		"https://a.test/v1/**": false, "https://a.test/v1": false,
	} {
		_, err := Injection{On: on, Path: "/bot{secret}/"}.Targets()
		require.Equal(t, fits, err == nil, "%s: %v", on, err)
	}
}

func TestACredentialIsDescribedWithItsConditions(t *testing.T) {
	c := Credential{Unless: "other", Inject: []Injection{{On: "a.test", Query: "k", When: WithPlaceholder}}}
	require.Equal(t, []string{"to a.test as ?k=, if the request has the placeholder", "unless other has a key too"}, c.Describe("k")[1:])
}
