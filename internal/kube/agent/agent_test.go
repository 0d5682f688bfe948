package agent

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/kube/containerd"
	"sbxd/internal/kube/egresspolicy"
	"sbxd/internal/policy"
)

func TestAnotherSecretIsAnotherKey(t *testing.T) {
	stored, seen := storedName("team", "agent"), map[string]bool{}
	for _, ref := range []struct{ Name, Key string }{{"a", "key"}, {"b", "key"}, {"a", "other"}} {
		name := keyName(stored, egresspolicy.Source{Name: "api", SecretKeyRef: ref})
		require.NoError(t, policy.CheckSecretName(name))
		require.True(t, strings.HasPrefix(name, stored+"-"))
		require.NotContains(t, seen, name)
		seen[name] = true
	}
}

func TestWithoutContainerdTheNetworkIsLeftAlone(t *testing.T) {
	const network = `{"plugins": [{"type": "bridge"}]}`
	dir := t.TempDir()
	path := filepath.Join(dir, "a.conflist")
	require.NoError(t, os.WriteFile(path, []byte(network), 0o600))
	a := &agent{Options: Options{CNIConfig: dir, Containerd: filepath.Join(dir, "absent.sock")}, ctx: t.Context()}
	var err error
	a.runtime, err = containerd.Connect(a.Containerd)
	require.NoError(t, err)
	defer a.runtime.Close()
	require.ErrorContains(t, a.chain(), "node.containerd")
	files, _ := filepath.Glob(dir + "/*")
	require.Equal(t, []string{path}, files)
}
