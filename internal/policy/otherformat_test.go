package policy

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOtherToolsFilesPointToImport(t *testing.T) {
	for text, format := range map[string]OtherFormat{
		"# ours\nacl sites dstdomain .a.test\nhttp_access allow sites\n": SquidConfig,
		"apiVersion: cilium.io/v2\nkind: CiliumNetworkPolicy\n":          CiliumPolicy,
		`{"kind": "CiliumClusterwideNetworkPolicy"}`:                     CiliumPolicy,
		"schemaVersion: \"2\"\nkind: mixin\n":                            DockerKit,
		`{"network": {"allowedDomains": ["a.test"]}}`:                    ClaudeSettings,
		`{"permissions": {"allow": ["WebFetch(domain:a.test)"]}}`:        ClaudeSettings,
	} {
		_, asPolicy := ParseFile(Origin{Name: "f"}, []byte(text))
		_, asList := ParseList("f", []byte(text))
		for _, err := range []error{asPolicy, asList} {
			require.ErrorContains(t, err, string(format)+", which `sbxd policy import` converts")
			require.NotRegexp(t, "HTTP method|did you mean", err.Error())
		}
	}
	_, err := Parse("acl sites dstdomain .a.test", Allow)
	require.ErrorContains(t, err, "policy import")

	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "spec.yaml"), nil, 0o600))
	_, err = new(Loader).LoadKit(dir)
	require.ErrorContains(t, err, "policy import")

	_, err = ParseFile(Origin{Name: "f"}, []byte(`{"network": {}}`))
	require.ErrorContains(t, err, `unknown key "network"; the keys here are $schema, agentSettings, allow,`)
	require.NotContains(t, err.Error(), "import")
}
