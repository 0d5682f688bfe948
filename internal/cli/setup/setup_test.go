package setup

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

var sbxd = Runtime{Name: "sbxd", Path: "/usr/bin/sbxd-runc", Policy: "ann/agent"}

func TestDockersOtherSettingsStayAsTheyAre(t *testing.T) {
	for _, before := range []string{"{\n    \"mtu\": 1400,\n    \"big\": 12345678901234567890\n}\n", `{"runtimes": {"kata": {"path": "/k"}}}`} {
		once, err := editDaemonJSON([]byte(before), sbxd, false)
		require.NoError(t, err)
		require.Contains(t, string(once), `{"path":"/usr/bin/sbxd-runc","runtimeArgs":["--sbxd-policy","ann/agent"]}`)
		twice, err := editDaemonJSON(once, sbxd, false)
		require.NoError(t, err)
		require.Equal(t, string(once), string(twice))
		after, err := editDaemonJSON(twice, sbxd, true)
		require.NoError(t, err)
		require.Equal(t, before, string(after))
	}
	for text, why := range map[string]string{
		`{"mtu": `: "correct it", `[]`: "correct it", `{"runtimes": {"sbxd": {"path": "/other"}}}`: "choose another --name",
		`{"default-runtime": "sbxd", "runtimes": {"sbxd": {"path": "/usr/bin/sbxd-runc"}}}`: "default-runtime",
	} {
		_, err := editDaemonJSON([]byte(text), sbxd, true)
		require.ErrorContains(t, err, why)
	}
	_, err := editDaemonJSON(nil, Runtime{Name: "runc", Path: sbxd.Path}, false)
	require.ErrorContains(t, err, "reserved")
}

func TestPodmanGetsAFileOfItsOwn(t *testing.T) {
	file := PodmanFile(t.TempDir(), sbxd)
	require.NoError(t, Podman(file, sbxd, false))
	require.FileExists(t, file)
	require.NoError(t, Podman(file, sbxd, true))
	require.NoFileExists(t, file)
	require.NoError(t, os.WriteFile(file, []byte("mine"), 0o644))
	require.ErrorContains(t, Podman(file, sbxd, true), "is not sbxd's")
}

func TestDockerSaysWhatItDid(t *testing.T) {
	file := t.TempDir() + "/daemon.json"
	says := func(r Runtime, undo bool, want string) {
		did, err := Docker(file, r, undo)
		require.NoError(t, err)
		require.Regexp(t, want, did)
	}
	says(sbxd, true, "nothing was removed")
	require.NoFileExists(t, file)
	says(sbxd, false, "registered .* with the policy ann/agent")
	says(sbxd, false, "already")
	says(Runtime{Name: sbxd.Name, Path: sbxd.Path}, false, "no default policy; it no longer has the policy ann/agent")
	says(sbxd, true, "removed the runtime sbxd")
}
