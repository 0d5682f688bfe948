package tests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// newPrivateWorld has a service whose binary has that mode, as after a build under umask 077 or 066.
func newPrivateWorld(t *testing.T, mode os.FileMode) world {
	t.Parallel()
	private := filepath.Join(t.TempDir(), "sbxd")
	require.NoError(t, exec.Command("install", fmt.Sprintf("-m%o", mode), plain, private).Run())
	return newSerialWorld(t, private)
}

func TestBinaryThatOnlyRootMayRun(t *testing.T) {
	w := newWorld(t)
	require.Equal(t, "ran\n", w.host("install -m 700 "+plain+" ../sbxd; ../sbxd run echo ran"))
}

func TestAServiceThatOnlyRootMayRunWorksForUsers(t *testing.T) {
	ann, _ := newPrivateWorld(t, 0o700).team()
	image := ann.serveRegistry().push("app", busyboxImage("etc/release=from the image\n"))
	require.Equal(t, "from the image\n", ann.does("sbxd run "+image+" -- cat /etc/release"))

	ann.write("aws.json", `{"credentials": {"aws": {"inject": [{"on": "**.amazonaws.com", "sigv4": {}}]}}}`)
	ann.does(`mkdir ~/.aws; printf '[default]\ncredential_process = sh helper\n' >~/.aws/config; cat >~/helper <<'END'
ls -l /proc/$$/fd >files; echo '{"Version": 1, "AccessKeyId": "AKIAMADEUP", "SecretAccessKey": "made-up-secret"}'
END
		sbxd run --policy ../../aws.json true`)
	require.NotContains(t, ann.does("cat ~/files"), "(deleted)", "the user's helper does not get the copy of the binary")
}
