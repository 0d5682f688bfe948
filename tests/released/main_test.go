//go:build released

// Package released checks today's binary against each commit in the file commits. Run it with `make test-released`.
//
// Scripts call the release's binary old and today's new. They run as an ordinary user, in a lab.
package released

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"sbxd/internal/lab"
	"sbxd/internal/lab/nstest"
	"sbxd/internal/sys/cgroup"
)

func TestMain(m *testing.M) {
	nstest.Isolate()
	m.Run()
}

// version names a binary, as a command in a script.
type version string

const (
	release version = "old"
	today   version = "new"
)

const userID, groupID = 4201, 4200

// host is a lab in which either version can be installed.
type host struct {
	*lab.Lab
	t    *testing.T
	bin  string // has both binaries, and the link sbxd to the one that is installed
	home string // of the user
	log  *os.File

	release int // its place in the file commits
}

// forEachRelease gives test a host on which no service runs yet, once for each released commit.
func forEachRelease(t *testing.T, test func(*testing.T, *host)) {
	forEachReleaseSince(t, firstRelease, test)
}

// The first releases that have a feature, by their place in the file commits.
const (
	firstRelease   = 0
	lastingRelease = 1
)

// forEachReleaseSince is forEachRelease for a feature that the earlier releases lack.
func forEachReleaseSince(t *testing.T, first int, test func(*testing.T, *host)) {
	t.Parallel()
	list, err := os.ReadFile("commits")
	require.NoError(t, err)
	commits := regexp.MustCompile(`(?m)^[0-9a-f]{40}`).FindAllString(string(list), -1)
	require.Greater(t, len(commits), first)
	for i := first; i < len(commits); i++ {
		t.Run(commits[i][:7], func(t *testing.T) {
			h := newHost(t, commits[i])
			h.release = i
			test(t, h)
		})
	}
}

func newHost(t *testing.T, commit string) *host {
	bin, err := os.MkdirTemp("", "sbxd-released-") // the user cannot reach t.TempDir, and perhaps not the checkout
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(bin) })
	for name, built := range map[version]string{release: "released/" + commit + "/sbxd", today: "sbxd"} {
		out, err := exec.Command("install", "../../build/"+built, filepath.Join(bin, string(name))).CombinedOutput()
		require.NoError(t, err, "run `make test-released`: %s", out)
	}
	require.NoError(t, errors.Join(os.Chmod(bin, 0o755), os.Symlink(string(today), bin+"/sbxd")))

	l, err := lab.New(bin + "/sbxd")
	require.NoError(t, err)
	h := &host{Lab: l, t: t, bin: bin, home: l.Dir + "/user"}
	t.Cleanup(h.close)
	h.log, err = os.Create(l.Dir + "/service.log")
	require.NoError(t, err)
	h.asRoot(fmt.Sprintf(`sed -i /^sbxd:/d /etc/group; echo sbxd:x:%d: >>/etc/group
		mkdir -p %[2]s/project; chown -R %[3]d:%[3]d %[2]s; chmod 700 %[2]s`, groupID, h.home, userID))
	h.do("git config --global user.name Ann; git config --global user.email ann@example.com")
	return h
}

func (h *host) close() {
	h.KillClients()
	assert.NoError(h.t, h.StopService())
	h.log.Close()
	complaints, _ := os.ReadFile(h.log.Name())
	assert.Empty(h.t, string(complaints), "the log of the services and supervisors")
	assert.NoError(h.t, h.Close())
}

// install replaces the service as a package upgrade does, which leaves sandboxes running.
func (h *host) install(v version) {
	h.t.Helper()
	pid, err := h.Service()
	if err == nil {
		require.NoError(h.t, syscall.Kill(pid, syscall.SIGTERM))
		require.NoError(h.t, lab.Eventually(func() error {
			if syscall.Kill(pid, 0) == nil {
				return errors.New("the service did not stop")
			}
			return nil
		}))
	}
	require.NoError(h.t, errors.Join(os.Remove(h.bin+"/sbxd"), os.Symlink(string(v), h.bin+"/sbxd")))
	pid, err = h.Serve(h.log)
	require.NoError(h.t, err)
	h.requireRuns(pid, v)
}

// requireRuns checks which version a process is, so that no test compares a version with itself.
func (h *host) requireRuns(pid int, v version) {
	h.t.Helper()
	program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	require.NoError(h.t, err)
	require.Equal(h.t, string(v), filepath.Base(program))
}

func (h *host) asRoot(script string) string {
	h.t.Helper()
	out, err := h.Command("sh", "-ec", script).Output()
	require.NoError(h.t, err)
	return string(out)
}

// command prepares a script of the user's, in ~/project.
func (h *host) command(script string) *lab.Cmd {
	cmd := h.Command("sh", "-ec", script)
	cmd.Dir = h.home + "/project"
	cmd.Env = append(cmd.Env, "HOME="+h.home, "PATH="+h.bin+":/usr/local/bin:/usr/bin:/bin", "GIT_CONFIG_NOSYSTEM=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Credential: &syscall.Credential{Uid: userID, Gid: userID, Groups: []uint32{groupID}},
	}
	return cmd
}

// do runs a script that must succeed, and returns its standard output.
func (h *host) do(script string) string {
	h.t.Helper()
	out, err := h.command(script).Output()
	require.NoError(h.t, err, "%s", out)
	return string(out)
}

// fails runs a script that must end with status, and print text.
func (h *host) fails(script string, status int, text string) {
	h.t.Helper()
	cmd := h.command(script)
	out, _ := cmd.CombinedOutput()
	require.Contains(h.t, string(out), text, script)
	require.Equal(h.t, status, cmd.ProcessState.ExitCode(), "%s: %s", script, out)
}

// await runs a script until its output matches the pattern.
func (h *host) await(script, pattern string) {
	h.t.Helper()
	require.NoError(h.t, lab.Eventually(func() error {
		out, err := h.command(script).CombinedOutput()
		if err != nil || !regexp.MustCompile(pattern).Match(out) {
			return errors.Join(fmt.Errorf("%s does not print %s, but: %s", script, pattern, out), err)
		}
		return nil
	}))
}

// write gives the user a file, at a path from ~/project.
func (h *host) write(path, text string) {
	h.t.Helper()
	cmd := h.command(fmt.Sprintf(`mkdir -p "$(dirname %s)"; cat >%[1]s`, path))
	cmd.Stdin = strings.NewReader(text)
	_, err := cmd.Output()
	require.NoError(h.t, err)
}

// quote makes one word of a script.
func quote(script string) string { return "'" + strings.ReplaceAll(script, "'", `'\''`) + "'" }

// tree is a script that describes all that git would track below the current directory.
const tree = `find . \( -name .git -o -name 'sandbox-diff-*' -o -name ignored \) -prune -o -type l -printf '%p -> %l\n' \
	-o -type f -perm -100 -printf 'x ' -exec sha1sum {} \; -o -type f -exec sha1sum {} \; | LC_ALL=C sort`

// requireKeyAt checks that the last request to a site carried the key in its header Authorization.
func (h *host) requireKeyAt(site, key string) {
	h.t.Helper()
	requests := h.Origin.Requests(site)
	require.NotEmpty(h.t, requests, site)
	require.Equal(h.t, "Bearer "+key, requests[len(requests)-1].Header.Get("Authorization"))
}

// sendKey is a script for a sandbox that has the placeholder of a key in KEY.
func sendKey(site string) string {
	return `sh -c 'curl -fsS -H "Authorization: Bearer $KEY" https://` + site + `/'`
}

// objects reads what --json printed.
func (h *host) objects(text string) (all []map[string]json.RawMessage) {
	h.t.Helper()
	for line := range bytes.Lines([]byte(text)) {
		var object map[string]json.RawMessage
		require.NoError(h.t, json.Unmarshal(line, &object))
		all = append(all, object)
	}
	return all
}

// requireSameObjects compares two outputs of --json. The later one may have more fields.
func (h *host) requireSameObjects(before, after, command string) {
	h.t.Helper()
	want, got := h.objects(before), h.objects(after)
	require.NotEmpty(h.t, want, command)
	require.Len(h.t, got, len(want), command)
	for i := range want {
		for field, value := range want[i] {
			require.JSONEq(h.t, string(value), string(got[i][field]), "%s: the field %s of %s", command, field, after)
		}
	}
}

// id returns the id of the user's sandbox.
func (h *host) id(name string) string {
	h.t.Helper()
	for line := range strings.Lines(h.do("sbxd ls --json")) {
		var sandbox struct{ Name, ID string }
		require.NoError(h.t, json.Unmarshal([]byte(line), &sandbox))
		if sandbox.Name == name {
			return sandbox.ID
		}
	}
	require.FailNow(h.t, "no sandbox is called "+name)
	return ""
}

// requireClean stops the service, and checks that nothing is left of any sandbox, nor a cgroup of those with the ids.
func (h *host) requireClean(ids ...string) {
	h.t.Helper()
	require.Empty(h.t, h.do("sbxd ls --json"))
	require.NoError(h.t, h.StopService())
	left, err := h.Leftovers()
	require.NoError(h.t, err)
	patterns := []string{h.Paths.Workspaces() + "/*"}
	for _, id := range ids {
		patterns = append(patterns, "/sys/fs/cgroup/sbxd-"+id, "/sys/fs/cgroup/*/sbxd-"+id)
		patterns = append(patterns, cgroup.Dir(cgroup.Of(id))+"/*/cgroup.procs") // systemd removes the scope itself
	}
	for _, pattern := range patterns {
		found, _ := filepath.Glob(pattern)
		left = append(left, found...)
	}
	require.Empty(h.t, left)
	mounts := h.asRoot("cat /proc/self/mountinfo")
	require.NotContains(h.t, mounts, h.Paths.State)
	require.NotContains(h.t, mounts, h.Paths.Run())
}
