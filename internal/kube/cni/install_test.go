package cni

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheCopyFollowsTheNetwork(t *testing.T) {
	dir := t.TempDir()
	const head, ours = `{"cniVersion": "1.0.0", "name": "a", `, `{"type": "sbxd-kube", "containerd": "/c", "agentLock": ""}]}`
	for _, c := range []struct{ name, text, plugins string }{
		{"10-a.conflist", head + `"plugins": [{"type": "calico", "mtu": 1e3}, {"type": "portmap"}]}`, `{"type": "calico", "mtu": 1e3}, {"type": "portmap"}`},
		{"00-multus.conf", head + `"type": "multus"}`, head + `"type": "multus"}`},
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, c.name), []byte(c.text), 0o600))
		require.NoError(t, Install(dir, Settings{Containerd: "/c"}))
		files, _ := filepath.Glob(dir + "/*")
		first, _ := os.ReadFile(files[0])
		require.JSONEq(t, head+`"plugins": [`+c.plugins+", "+ours, string(first))
	}
	listed, _ := fs.Glob(os.DirFS(dir), "*")
	require.Equal(t, []string{"00-multus-0-sbxd.conflist", "00-multus.conf", "10-a.conflist"}, listed, "Multus must not delegate to itself")
	require.NoError(t, Uninstall(dir))
	require.NoError(t, Uninstall(dir))
	files, _ := os.ReadDir(dir)
	require.Len(t, files, 2)
}

func TestANetworkThatCannotBeChainedGetsNoCopy(t *testing.T) {
	require.ErrorContains(t, Install(t.TempDir(), Settings{}), "no network yet")
	orphaned := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(orphaned, ownFile), nil, 0o600))
	require.ErrorContains(t, Install(orphaned, Settings{}), "stays in force")
	for _, c := range []struct{ name, text, why string }{
		{"0-a.conf", `{"type": "a"}`, "a later name"}, {"a.conflist", `{"plugins": [`, "unexpected end"},
		{"a.conflist", `{"plugins": []}`, "no plugins"}, {"a.conflist", `null`, "no plugins"},
	} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, c.name), []byte(c.text), 0o600))
		require.ErrorContains(t, Install(dir, Settings{}), c.why)
		require.NoFileExists(t, filepath.Join(dir, ownFile))
	}
}
