package cni

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnUninstallGivesEveryByteBack(t *testing.T) {
	for _, before := range []string{
		`{"name":"a","plugins":[{"type":"bridge"}]}`,
		"{\r\n\t\"plugins\": [\r\n\t\t{\"type\": \"calico\", \"mtu\": 1e3} ,\r\n\t\t{\"type\": \"portmap\"}\r\n\t]\r\n}\r\n",
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, "10-a.conflist")
		require.NoError(t, os.WriteFile(path, []byte(before), 0o600))
		for _, socket := range []string{"/old", "/new", "/new"} {
			require.NoError(t, Install(dir, Settings{Containerd: socket}))
			text, _ := os.ReadFile(path)
			var list struct{ Plugins []Settings }
			require.NoError(t, json.Unmarshal(text, &list))
			last := len(list.Plugins) - 1
			require.Equal(t, Settings{Type: Name, Containerd: socket}, list.Plugins[last])
			require.NotEqual(t, Name, list.Plugins[last-1].Type)
		}
		require.NoError(t, Uninstall(dir))
		after, _ := os.ReadFile(path)
		require.Equal(t, before, string(after))
	}
}

func TestANetworkThatCannotBeChainedIsLeftAlone(t *testing.T) {
	require.ErrorContains(t, Install(t.TempDir(), Settings{}), "no network yet")
	for _, c := range []struct{ name, text, why string }{
		{"a.conf", `{"type": "multus"}`, "single plugin"}, {"a.conflist", `{"plugins": [`, "left as it is"},
		{"a.conflist", `{"plugins": []}`, "no plugins"}, {"a.conflist", `{"plugins": null}`, "no plugins"}, {"a.conflist", `{"Plugins": [{}]}`, "no plugins"},
	} {
		path := filepath.Join(t.TempDir(), c.name)
		require.NoError(t, os.WriteFile(path, []byte(c.text), 0o600))
		require.ErrorContains(t, Install(filepath.Dir(path), Settings{}), c.why)
		after, _ := os.ReadFile(path)
		require.Equal(t, c.text, string(after))
	}
}
