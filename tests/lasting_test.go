package tests

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/sys/cgroup"
)

// lastingKillService returns once the service is dead.
func (w world) lastingKillService() {
	w.t.Helper()
	if service, err := w.Service(); err == nil {
		require.NoError(w.t, syscall.Kill(service, syscall.SIGKILL))
	}
	w.eventually(func() error {
		if _, err := w.Service(); err == nil {
			return errors.New("the service still answers")
		}
		return nil
	})
}

// lastingReboot cuts the power: no process of ours sees another end, and the cgroups and all of /run are gone.
func (w world) lastingReboot() {
	w.t.Helper()
	w.lastingKillService()
	live, err := os.ReadDir(w.Paths.Live())
	require.NoError(w.t, err)
	for _, sandbox := range live {
		require.NoError(w.t, cgroup.Of(sandbox.Name()).Remove())
	}
	w.host("while umount -l " + w.Paths.Pins() + " 2>/dev/null; do :; done; rm -rf " + filepath.Dir(w.Paths.Socket))
	w.serve()
}

// lastingInTerminal is inTerminal for a person.
func (p person) lastingInTerminal(script string) *terminal {
	ids := strings.NewReplacer("UID", fmt.Sprint(p.uid), "GROUP", fmt.Sprint(groupID))
	cmd := p.command(script)
	inside := p.Command("setpriv", append(strings.Fields(ids.Replace("--reuid UID --regid UID --groups GROUP")), cmd.Args...)...)
	inside.Dir, inside.Env = cmd.Dir, append(cmd.Env, "TERM=xterm")
	return p.inTerminal(inside)
}

func (w world) lastingRequireNotStored(secrets ...string) {
	w.t.Helper()
	require.NoError(w.t, filepath.WalkDir(w.Paths.Workspaces(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			data, _ := os.ReadFile(path)
			for _, secret := range secrets {
				require.NotContains(w.t, string(data), secret, path)
			}
		}
		return err
	}))
}

func TestOpenComesBackToTheSameSandbox(t *testing.T) {
	w := newWorld(t)
	ann, _ := w.team()
	ann.does("git init -q; mkdir sub")
	r := ann.finish(ann.command(`cd sub; export KEY=first-key-1234 PASSED=first-value; echo input |
		sbxd open --secret KEY@a.test -e PASSED -e FIXED=yes -- sh -c 'pwd; cat >../work; echo home >~/note; curl -sS https://a.test/; exit 3'`))
	require.Equal(t, 3, r.status, r.stderr)
	require.Equal(t, ann.home+"/project/sub\nhello from a.test\n", r.stdout)
	require.Contains(t, r.stderr, "`sbxd apply project`")
	require.NoError(t, w.AwaitCleanUp())
	w.requireNoCgroup(w.listed()[0].ID)
	ann.cannot("sbxd start project", "KEY")
	ann.does("sbxd apply project")

	const again = "export KEY=second-key-1234 PASSED=second-value; "
	ann.does(again + "sbxd start project -- sleep 100; sbxd allow project b.test; sbxd open -- sh -c 'echo later >>work'")
	w.lastingReboot()
	require.Equal(t, "input\nlater\nhome\nsecond-value yes\nhello from a.test\nhello from b.test\n", ann.does(again+
		`sbxd open -- sh -ec 'cat work ~/note; echo $PASSED $FIXED; curl -sS -H "K: $KEY" https://a.test/ https://b.test/ | uniq'`))
	require.True(t, w.Origin.Saw("second-key-1234"))
	w.lastingRequireNotStored("-key-1234", "first-value", "second-value")

	require.Len(t, w.listed(), 1)
	records := ann.does("sbxd audit project --json")
	for _, start := range []string{`"name":"a.test"`, `"kind":"policy"`, `"name":"b.test"`} {
		_, rest, found := strings.Cut(records, start)
		require.True(t, found, "%s in %s", start, records)
		records = rest
	}
	ann.cannot("sbxd rm project", "not taken out")
	require.Equal(t, "input\nlater\n", ann.does("sbxd apply project >/dev/null; sbxd cp project:~/note ../copied; sbxd rm project; cat work"))
}
