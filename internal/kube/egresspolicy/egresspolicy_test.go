package egresspolicy

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/api"
	"sbxd/internal/policy"
)

func object(t *testing.T, spec string) (o Object) {
	require.NoError(t, json.Unmarshal([]byte(`{"metadata": {"generation": 3}, "spec": {`+spec+`}}`), &o))
	return o
}

func TestOnlyCredentialsWithASecretStay(t *testing.T) {
	c, err := Compile(object(t, `"kits": ["claude", "github"], "publish": ["53/udp"], "secrets": [{"name": "github", "secretKeyRef": {"name": "a", "key": "b"}}]`).Spec)
	require.NoError(t, err)
	require.Equal(t, []string{"github"}, slices.Collect(maps.Keys(c.Policy.Credentials)))
	require.Equal(t, []api.OpenPort{{Port: 53, UDP: true}}, c.Published)
}

func TestEveryBuiltInKitCompiles(t *testing.T) {
	for _, kit := range policy.BuiltInKits() {
		if _, err := Compile(Spec{Kits: []string{kit}}); err != nil {
			require.ErrorContains(t, err, "has no key", kit)
		}
	}
}

func TestTheStatusSaysWhatIsWrong(t *testing.T) {
	for spec, why := range map[string]string{
		`"kits": ["/etc/passwd"]`: "no kit called", `"kits": ["_git"]`: "no kit called", `"allow": ["*.com"]`: `*.com`, `"publish": ["70000/tcp"]`: "cannot publish",
		`"credentials": {"a": {"inject": [{"on": "a.example.com"}]}}`: "the credential a has no key", `"secrets": [{"name": "typo"}]`: "no credential has that name",
	} {
		valid := object(t, spec).Judge(policy.Bounds{}).Conditions[0]
		require.EqualValues(t, "False", valid.Status, spec)
		require.Contains(t, valid.Message, why)
		require.EqualValues(t, 3, valid.ObservedGeneration)
	}
	o := object(t, `"allow": ["a.example.com"]`)
	o.Status = o.Judge(policy.Bounds{HasCeiling: true})
	require.EqualValues(t, "True", o.Status.Conditions[0].Status)
	require.Len(t, o.Status.Warnings, 1)
	require.Equal(t, o.Status, o.Judge(policy.Bounds{HasCeiling: true}), "a status that holds is not written again")
}
