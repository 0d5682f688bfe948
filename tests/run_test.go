package tests

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/lab"
)

func TestExitStatuses(t *testing.T) {
	w := newWorld(t)
	w.write("project/data", "")
	w.fails(7, "", "", "exit 7")
	w.fails(128+15, "", "", "kill $$")
	w.fails(124, "--timeout", "--timeout 200ms", "trap '' TERM; sleep 100")
	w.fails(137, "raise --memory", "--memory 32m", "exec tail /dev/zero")
	for command, want := range map[string]int{"no-such-command": 127, "./missing": 127, "./data": 126, "/usr": 126} {
		r := w.finish(w.Sbxd("run", command))
		require.Equal(t, want, r.status)
		require.Contains(t, r.stderr, "sbxd: "+command+": ")
		require.Empty(t, r.stdout)
	}
}

func TestLimits(t *testing.T) {
	w := newWorld(t)
	require.Equal(t, "4\n", w.ok("--pids 5", `exec python3 -c '
import os, time
n = 0
try:
    while n < 50:
        if not os.fork(): time.sleep(100)
        n += 1
except OSError: pass
print(n)'`))
	require.Equal(t, "150000\n4097\n", w.ok("--cpus 1.5",
		`cd /sys/fs/cgroup; cat cpu.max cpu/cpu.cfs_quota_us pids.max pids/pids.max 2>/dev/null | cut -d' ' -f1`))
}

func TestEnvironmentAndUser(t *testing.T) {
	w := newWorld(t)
	w.Env = append(w.Env, "LEAK=1", "ASKED=a b", "LC_ALL=C", "TZ=UTC", "HTTPS_PROXY=http://192.0.2.1")
	require.Equal(t, "agent 1000 /home/agent box "+w.Project+"\n|a b|x=y|C|UTC|\n", w.ok("--name box -e ASKED -e SET=x=y",
		`touch ~/file; echo $(id -un) $(id -u) $HOME $(hostname) $PWD; echo "$LEAK|$ASKED|$SET|$LC_ALL|$TZ|$HTTPS_PROXY"`))
	require.Equal(t, "root\n", w.ok("--user root", `for d in /usr/bin /usr/local/bin /etc /opt /var/lib/dpkg .; do touch $d/sbxd-new; done; id -un`))
	require.NoFileExists(t, "/usr/bin/sbxd-new")
	require.Equal(t, "\xff\xfe", w.finish(w.Sbxd("run", "printf", "%s", "\xff\xfe")).stdout)
}

func TestTheRootShowsOnlyTheInstalledSystem(t *testing.T) {
	w := newWorld(t)
	w.host(`mount -t tmpfs -o mode=755 tmpfs /opt; mkdir -p /opt/tool/etc /opt/closed /etc/closed; chmod 700 /opt/closed /etc/closed
		for f in /opt/public /opt/private /opt/closed/file /opt/tool/etc/npmrc /etc/closed/file /etc/npmrc.new; do echo text >$f; done
		chmod 600 /opt/private; mv /etc/npmrc.new /etc/npmrc`)
	out := w.ok("--user root", `cat /opt/public; for f in /opt/private /opt/closed/file /opt/tool/etc/npmrc /etc/closed/file /etc/npmrc /etc/shadow `+
		w.CAFile()+`; do cat $f 2>/dev/null || true; done; find /home /mnt /srv /var/log -type f; ls /root; find /run ! -type d ! -type l ! -path '/run/sbxd-info/*'; cat /proc/1/comm; ls /proc/self/fd`)
	require.Equal(t, "text\nsbxd-init\n0\n1\n2\n3\n", out)
}

func TestWorkspaceModes(t *testing.T) {
	w := newWorld(t)
	w.write("project/dir/file", "old")
	w.ok("", `python3 -c 'import os; os.rename("dir", "moved")'; echo new >moved/file`)
	w.fails(2, "Read-only file system", "--workspace ro", `cat dir/file; echo new >dir/file`)
	require.Equal(t, "old", w.read("project/dir/file"))
	require.Equal(t, "/home/agent\n", w.ok("--workspace none", "test ! -e "+w.Project+"; pwd"))
	require.Equal(t, w.Project+"/dir\nfile\n", w.ok("--dir dir", "pwd; ls . ; test ! -e ../probe"))

	w.ok("--workspace rw", `echo new >dir/file; cp /bin/sh sh`)
	require.Equal(t, "new\n", w.read("project/dir/file"))
	for _, script := range []string{"chmod u+s sh", "chmod g+s sh", `python3 -c 'import os; os.open("new", os.O_CREAT, 0o4755)'`,
		`python3 -c 'import os; os.setxattr("sh", "security.capability", bytes([1, 0, 0, 2, 128] + [0] * 15))'`} {
		w.fails(1, "not permitted", "--workspace rw --user root", script)
		w.ok("--user root", script)
	}

	inHome := w.shell("", "pwd")
	inHome.Dir = w.Dir + "/home"
	require.Equal(t, "/home/agent\n", w.finish(inHome).stdout)
}

func TestOwnStateIsHiddenEvenInsideTheProject(t *testing.T) {
	w := newWorld(t)
	for _, mode := range []string{"cow", "rw"} {
		require.Empty(t, w.ok("--user root --dir .. --workspace "+mode, "test -e project/probe; test ! -S run/sbxd.sock; find state run -type f 2>/dev/null || true"))
	}
}

// asUser makes the lab's commands look as if a user who owns the project had typed them after sudo.
func (w world) asUser(uid int) {
	w.host(fmt.Sprintf(`cp /etc/passwd /etc/new; echo pat:x:%d:%[1]d::%s/home:/bin/sh >>/etc/new; mv /etc/new /etc/passwd
		cp probe ../copy; mv ../copy probe; chown -R %[1]d:%[1]d . ../home`, uid, w.Dir))
	w.Env = append(w.Env, fmt.Sprint("SUDO_UID=", uid), fmt.Sprint("SUDO_GID=", uid), "SUDO_USER=pat", "HOME=/root")
}

func TestSudoActsForTheUser(t *testing.T) {
	w := newWorld(t)
	const uid = 1_234_567
	w.asUser(uid)
	w.host("mkdir -m 700 ../closed; echo '{}' >../closed/p.json; echo secret >roots; chmod 600 roots")
	require.Equal(t, fmt.Sprintf("pat %d %s/home\n", uid, w.Dir), w.ok("--workspace rw --audit audit", `touch new; echo $(id -un) $(id -u) $HOME`))
	require.Equal(t, fmt.Sprintf("%d\n%[1]d\n", uid), w.host("stat -c %u new audit"))
	for _, flags := range []string{"--dir ../closed", "--policy ../closed/p.json", "--audit ../closed/audit"} {
		w.fails(125, "permission denied", flags, "true")
	}
	for _, mode := range []string{"cow", "rw", "ro"} {
		require.NotContains(t, w.run("--user root --workspace "+mode, "cat roots").stdout, "secret")
	}
}

func TestNames(t *testing.T) {
	w := newWorld(t)
	s := w.start("")
	w.fails(125, "already", "--name "+s.Name, "true")
	s.stop()
	w.ok("--name "+s.Name, "true")
	require.Contains(t, w.finish(w.Sbxd("allow", s.Name, "a.test")).stderr, "no sandbox called "+s.Name)
}

// piped starts a command and returns its output, once it has printed a first line.
func (w world) piped(cmd *lab.Cmd) *bufio.Reader {
	pipe, err := cmd.StdoutPipe()
	require.NoError(w.t, err)
	require.NoError(w.t, cmd.Start())
	out := bufio.NewReader(pipe)
	_, err = out.ReadString('\n')
	require.NoError(w.t, err)
	return out
}

func TestSignalsReachTheCommand(t *testing.T) {
	w := newWorld(t)
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		cmd := w.shell("--allow a.test", fmt.Sprintf(`trap 'curl -sS https://a.test/; exit 3' %d; sleep 100 & echo ready; wait`, sig))
		out := w.piped(cmd)
		require.NoError(t, cmd.Process.Signal(sig))
		rest, _ := io.ReadAll(out)
		require.Equal(t, "hello from a.test\n", string(rest))
		require.EqualError(t, cmd.Wait(), "exit status 3")
	}
}

func TestPipes(t *testing.T) {
	w := newWorld(t)
	neverClosed, keep, err := os.Pipe()
	require.NoError(t, err)
	defer keep.Close()
	defer neverClosed.Close()
	cmd := w.Sbxd("run", "true")
	cmd.Stdin = neverClosed
	require.Zero(t, w.finish(cmd).status)

	require.Equal(t, "y\n", w.host("sbxd run -- yes | head -1"))
	require.Equal(t, result{0, "out\n", "err\n"}, w.run("", "echo out >/dev/stdout; echo err >/dev/stderr; cat /dev/stdin; sleep 1000 &"))

	cmd = w.Sbxd("run", "cat")
	cmd.Stdin = lab.Content(8 << 20)
	require.Equal(t, lab.Digest(lab.Content(8<<20)), lab.Digest(strings.NewReader(w.finish(cmd).stdout)))
}
