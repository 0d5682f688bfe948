//go:build work

package tests

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const (
	// hostileFiles runs in a repository. Its files claim terabytes, and take a few megabytes.
	hostileFiles = `
import os, zlib
def sparse(path, size, start=b""):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb") as f: f.write(start); f.truncate(size)
for i in range(2000): sparse(f".git/refs/heads/sparse{i}", 60 << 20)
for i in range(10):
    sparse(f".git/objects/pack/pack-{i}.pack", 8 << 30, b"PACK\0\0\0\2\0\0\0\1")
    sparse(f".git/objects/aa/{i:038}", 8 << 30)
    sparse(f".git/objects/bb/{i:038}", 100, zlib.compress(b"blob %d\0" % (1 << 40)))
for path in [".git/packed-refs", ".git/index"]: sparse(path, 60 << 20)
for i in range(100): sparse(f"sparse/{i}/.gitignore", 1 << 30)
sparse("holes", 100 << 20)
for i in range(4000): sparse(f"many/{('n' * 250 + '/') * 8}{i}", 0)
`
	// nestDeeply leaves the process in the deepest directory.
	nestDeeply = `
import os
for _ in range(3000): os.mkdir("d"); os.chdir("d")
`
)

func TestAHostileWorkspaceCostsTheServiceNeitherMemoryNorDisk(t *testing.T) {
	w := newWorld(t)
	w.host("mkdir -p " + w.Paths.State + "; mount -t tmpfs -o size=80m,mode=700 tmpfs " + w.Paths.State)
	ann, _ := w.team()
	service := must(w.Service())
	require.NoError(t, unix.Prlimit(service, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 512, Max: 512}, nil))
	hostile, deep := w.write("hostile.py", hostileFiles+nestDeeply), w.write("deep.py", nestDeeply)
	ann.does(initRepository + `sbxd run -d --name box; sbxd exec box sh -ec 'echo honest >work; git add work; git commit -qm honest'
		sbxd diff box >/dev/null; sbxd exec box python3 - <` + hostile)
	peak := peakMemoryKiB(t, service)

	summary := ann.does("sbxd diff --stat box 2>&1 | grep -v many/")
	require.Contains(t, summary, "added     work  (+1 -0)")
	require.Contains(t, summary, "4002 files changed")
	for _, why := range []string{"too long for a patch", "too large for a patch", "packed-refs is too large or damaged"} {
		require.Contains(t, summary, why)
	}
	// The holes are applied too, and take no room.
	require.Equal(t, "honest\nhonest\n", ann.does(`sbxd exec box rm -r many; sbxd apply box 2>../said; cat work
		git fetch -q sandbox-diff-*.bundle main; git log -1 --format=%s FETCH_HEAD`))
	require.Contains(t, ann.does("cat ../said"), "is not in the bundle")
	ann.cannot("sbxd stop box; sbxd rm box", "not taken out")
	require.Less(t, peakMemoryKiB(t, service)-peak, 24<<10)
	ann.does("sbxd rm -f box; rm -r holes sparse sandbox-diff-*")
	require.Empty(t, w.host("ls "+w.Paths.Workspaces()))

	ann.cannot("sbxd run --name box sh -c 'head -c 45000000 /dev/urandom >large'", "(?s)workspace is kept.*would leave less than 4MiB free")
	w.host("mount -o remount,size=200m " + w.Paths.State)
	ann.does("sbxd diff box | grep -c 'literal 45000000'; sbxd rm -f box")

	w.write("config/config.json", `{"limits": {"disk": "20m"}}`)
	ann.cannot(fmt.Sprintf(`(cat %s; echo 'open("file", "wb").write(bytes(30000000)); import time; time.sleep(100)') |
		sbxd run --volume deep:/v sh -c 'cd /v; python3 -'`, deep), "more than the administrator's limit of 20MiB")
	w.eventually(func() error { return ann.command("sbxd volume rm deep").Run() })
	w.eventually(func() error { return w.Command("sh", "-c", `test -z "$(ls `+w.Paths.Scratch()+`)"`).Run() })
}

// changesWorker is a worker that has been stopped in the middle of its job.
type changesWorker struct {
	pid int
	id  string // of its cgroup
}

// inCgroup returns the paths at which a file of the worker's cgroup exists, in either version of cgroups.
func (c changesWorker) inCgroup(file string) []string {
	return sandboxCgroupFiles(c.id, "changes", file)
}

// catchWorker stops the next of this lab's workers that has read a megabyte.
func (w world) catchWorker(not int) (c changesWorker) {
	w.t.Helper()
	w.eventually(func() error {
		ids, _ := os.ReadDir(w.Paths.Live())
		for _, id := range ids {
			c.id = id.Name()
			for _, procs := range c.inCgroup("cgroup.procs") {
				pids, _ := os.ReadFile(procs)
				for pid := range strings.FieldsSeq(string(pids)) {
					var read int
					counters, _ := os.ReadFile("/proc/" + pid + "/io")
					_, _ = fmt.Sscanf(string(counters), "rchar: %d", &read)
					command, _ := os.ReadFile("/proc/" + pid + "/cmdline")
					c.pid, _ = strconv.Atoi(pid)
					if c.pid != not && read > 1<<20 && bytes.Contains(command, []byte("__worker")) {
						return syscall.Kill(c.pid, syscall.SIGSTOP)
					}
				}
			}
		}
		return os.ErrNotExist
	})
	return c
}

func TestAWorkerThatEndsInMidExportLosesNoWork(t *testing.T) {
	w := newWorld(t)
	ann, bob := w.team()
	bob.does("sbxd run -d --name other; sbxd exec other sh -c 'echo theirs >work'")
	kill := func(c changesWorker) { require.NoError(t, syscall.Kill(c.pid, syscall.SIGKILL)) }
	// The first file keeps a worker busy, and the second then needs memory.
	const slow = `sh -c 'truncate -s 200M a; yes $(seq -s "" 20) | head -c 15000000 >b; echo honest >work'`

	_, wait := ann.begin("sbxd run --patch ../p.patch " + slow)
	first := w.catchWorker(0)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", first.pid))
	require.NoError(t, err)
	require.Regexp(t, `(?s)Uid:\t4201\t4201\t4201\t4201\n.*NoNewPrivs:\t1\nSeccomp:\t2\n`, string(status))
	root, err := os.ReadDir(fmt.Sprintf("/proc/%d/root", first.pid))
	require.NoError(t, err)
	require.Empty(t, root)
	kill(first)
	require.Regexp(t, "(?s)3 files changed.*error: <nil>", wait(), "a second worker makes the patch")
	ann.does("grep -x +honest ../p.patch")

	_, wait = ann.begin("sbxd run --name box " + slow)
	first = w.catchWorker(0)
	kill(first)
	kill(w.catchWorker(first.pid))
	require.Regexp(t, "(?s)kept; see `sbxd diff box`.*worker ended: signal: killed.*status 125", wait())

	_, wait = ann.begin("sbxd diff box")
	starved := w.catchWorker(0)
	require.Contains(t, bob.does("sbxd diff other"), "+theirs")
	for _, file := range append(starved.inCgroup("memory.max"), starved.inCgroup("memory.limit_in_bytes")...) {
		limit := 16 << 20
		for os.WriteFile(file, []byte(strconv.Itoa(limit)), 0) != nil { // version 1 takes no limit below the use
			limit += 4 << 20
			require.Less(t, limit, 1<<30)
		}
		_ = os.WriteFile(filepath.Join(filepath.Dir(file), "memory.memsw.limit_in_bytes"), []byte(strconv.Itoa(limit)), 0)
	}
	_ = syscall.Kill(starved.pid, syscall.SIGCONT) // it may have been killed already
	require.Regexp(t, "(?s)reached its limit of .* memory; the workspace is unharmed.*status 125", wait())
	w.requireNoCgroup(starved.id)

	client, wait := ann.begin("sbxd diff box")
	abandoned := w.catchWorker(0)
	require.NoError(t, client.Process.Kill())
	wait()
	w.awaitEnd(abandoned.pid)

	_, wait = ann.begin("sbxd diff box")
	orphan, service := w.catchWorker(0), must(w.Service())
	require.NoError(t, syscall.Kill(service, syscall.SIGKILL))
	wait()
	w.serve()
	w.eventually(func() error { return w.Command("test", "!", "-e", w.Paths.Live()+"/"+orphan.id).Run() })
	w.requireNoCgroup(orphan.id)

	require.Equal(t, "+honest\n", ann.does("sbxd diff box | grep -x +honest"))
	require.Equal(t, "theirs\n", bob.does("sbxd exec other cat work; sbxd rm -f other"))
}

func TestNoFileOfRootComesOutOfAWorkspace(t *testing.T) {
	w := newWorld(t)
	ann, _ := w.team()
	canary := w.write("root/canary", "canary-text\n")
	ann.does("rm file; mkdir dir; echo old | tee dir/file replaced >linked; echo ignored >.gitignore; " + initRepository)
	// The second ref would be a valid one, if it were read through the link.
	w.host(fmt.Sprintf(`printf '%%040d\n' 7 >../root/ref; chmod 600 ../root/*; cd %s/project
		ln %[2]s hard; ln %[2]s dir/hard; ln %[2]s dir/ignored`, ann.home, canary))
	ann.does(fmt.Sprintf(`sbxd run -d --name box; sbxd exec box sh -ec 'echo new | tee replaced >linked; git commit -qam work
		ln -s %[1]s link; ln -s %[2]s link-to-dir; ln -s %[2]s/ref .git/refs/heads/stolen; ln -s %[1]s .git/objects/pack/p.pack
		python3 -c "import os; os.rename(\"dir\", \"moved\")"; rm moved/file'`, canary, filepath.Dir(canary)))
	// The project changes under the sandbox, too.
	w.host(fmt.Sprintf("cd %s/project; ln -f %[2]s replaced; ln -sf %[2]s linked; ln %[2]s dir/late", ann.home, canary))

	out := ann.does("sbxd diff box 2>&1; sbxd apply box 2>&1 || true; rm replaced linked; git checkout -q .; sbxd apply box 2>&1; cat sandbox-diff-*")
	require.Contains(t, out, "+new\n")
	require.Contains(t, out, "refs/heads/main\n")
	require.NotRegexp(t, "canary-text|stolen", out)
	require.Empty(t, w.host("grep -rl canary-text "+w.Paths.Workspaces()+" || true"))
	require.Empty(t, ann.does("grep -rsl canary-text . || true"))
}
