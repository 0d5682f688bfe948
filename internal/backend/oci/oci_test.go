package oci

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCommandLinesOfContainerdConmonAndBuildKit(t *testing.T) {
	for line, want := range map[string]string{
		"--root /r --log /l --log-format json create --bundle /b --pid-file /p id": "create id /b",
		"--systemd-cgroup --log=/l create -b /b --console-socket /s --no-pivot id": "create id /b",
		"--log /l run --bundle=/b --keep id":                                       "run id /b",
		"exec --process /f --detach id --bundle /not-ours":                         "exec id ",
		"--version": "  ",
	} {
		c := Parse(strings.Fields(line))
		require.Equal(t, want, c.Verb+" "+c.ID+" "+c.Option("bundle", "b"), line)
	}
}

func TestAnEditKeepsFieldsThatWeDoNotKnow(t *testing.T) {
	bundle := t.TempDir()
	require.NoError(t, os.WriteFile(bundle+"/config.json", []byte(`{"later": 1, "root": {"path": "r"}, "linux": {"later": 2},
		"process": {"later": 3, "env": ["A=1", "AB=2"]}, "mounts": [{"destination": "/a", "later": 4}, {"destination": "/b"}]}`), 0o600))
	c, err := ReadConfig(bundle)
	require.NoError(t, err)
	require.Equal(t, bundle+"/r", c.RootDir())
	c.Share("/s", "/b")
	require.NoError(t, c.Save(func(p *Process) error { p.SetEnv("A=3"); return nil }))
	saved, err := os.ReadFile(bundle + "/config.json")
	require.NoError(t, err)
	require.JSONEq(t, `{"later": 1, "root": {"path": "r"}, "linux": {"later": 2}, "process": {"later": 3, "env": ["AB=2", "A=3"]}, "mounts": [
		{"destination": "/a", "later": 4}, {"destination": "/b", "source": "/s", "type": "bind", "options": ["bind", "ro", "nosuid", "nodev"]}]}`, string(saved))
}
