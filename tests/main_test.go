// Package tests runs the real binary, real clients and the real kernel against the lab.
package tests

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"sbxd/internal/audit"
	"sbxd/internal/lab"
	"sbxd/internal/lab/nstest"
	"sbxd/internal/lab/probe"
)

var (
	binary  string // built with faults, and with the race detector if the tests are
	plain   string // as `go build` makes it
	scratch string
)

func TestMain(m *testing.M) {
	if os.Getenv(builtVariable) == "" {
		os.Exit(buildAndRun())
	}
	nstest.Isolate()
	scratch = os.Getenv(builtVariable)
	binary, plain = filepath.Join(scratch, "test", "sbxd"), filepath.Join(scratch, "plain", "sbxd")
	m.Run()
}

const builtVariable = "SBXD_TEST_BINARIES"

// buildAndRun builds while there is a network for modules, and then runs the tests without one.
func buildAndRun() int {
	// Under nohup or in a background job these are ignored. A child would inherit that, but not a handler.
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	dir, err := os.MkdirTemp("", "sbxd-tests-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	flags := []string{"-tags", "faults"}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		flags = append(flags, "-race")
	}
	for _, cmd := range []*exec.Cmd{
		exec.Command("chmod", "755", dir),
		exec.Command("go", slices.Concat([]string{"build", "-o", dir + "/test/sbxd"}, flags, []string{"../cmd/sbxd"})...),
		exec.Command("go", "build", "-o", dir+"/plain/sbxd", "../cmd/sbxd"),
		exec.Command("/proc/self/exe", os.Args[1:]...),
	} {
		cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), builtVariable+"="+dir), os.Stdout, os.Stderr
		if cmd.Run() != nil {
			return 1
		}
	}
	return 0
}

// world is a lab for one test.
type world struct {
	*lab.Lab
	t *testing.T
}

func newWorld(t *testing.T) world {
	t.Parallel()
	return newSerialWorld(t, binary)
}

func newSerialWorld(t *testing.T, sbxd string) world {
	l, err := lab.New(sbxd)
	require.NoError(t, err)
	races := filepath.Join(l.Dir, "race")
	l.Env = append(l.Env, "GORACE=atexit_sleep_ms=0 log_path="+races)
	// The probe is the workload, and need not be slowed by the race detector.
	require.NoError(t, errors.Join(os.Remove(l.ProbePath()), os.Link(plain, l.ProbePath())))
	t.Cleanup(func() {
		l.KillClients()
		assert.NoError(t, l.StopService())
		reports, _ := filepath.Glob(races + "*")
		for _, file := range append(reports, l.Paths.Log()) {
			text, _ := os.ReadFile(file)
			assert.Empty(t, guardNotices.ReplaceAllString(string(text), ""), file)
		}
		assert.NoError(t, l.Close())
	})
	return world{l, t}
}

// guardNotices are the only lines that a service may log when all is well.
var guardNotices = regexp.MustCompile(`(?m)^.* INFO notice container=.*\n`)

type result struct {
	status         int
	stdout, stderr string
}

func (w world) finish(cmd *lab.Cmd) result {
	w.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		require.NoError(w.t, err)
	}
	return result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// shell prepares `sbxd run FLAGS -- sh -ec SCRIPT`.
func (w world) shell(flags, script string) *lab.Cmd {
	return w.Sbxd(slices.Concat([]string{"run", "--timeout", "3m"}, strings.Fields(flags), []string{"--", "sh", "-ec", script})...)
}

func (w world) run(flags, script string) result {
	w.t.Helper()
	return w.finish(w.shell(flags, script))
}

// ok runs a script that must succeed, and returns its output.
func (w world) ok(flags, script string) string {
	w.t.Helper()
	r := w.run(flags, script)
	require.Zero(w.t, r.status, "%s%s", r.stdout, r.stderr)
	return r.stdout
}

// fails runs a script that must end with status and say text.
func (w world) fails(status int, text, flags, script string) result {
	w.t.Helper()
	r := w.run(flags, script)
	require.Contains(w.t, r.stdout+r.stderr, text)
	require.Equal(w.t, status, r.status, "%s%s", r.stdout, r.stderr)
	return r
}

// host runs a script on the lab's host, in the project.
func (w world) host(script string) string {
	w.t.Helper()
	cmd := w.Command("sh", "-ec", script)
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(binary)+":/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", "GIT_CONFIG_NOSYSTEM=1")
	out, err := cmd.Output()
	require.NoError(w.t, err, "%s", out)
	return string(out)
}

// write writes a file at a path relative to the lab's directory, and returns its full path.
func (w world) write(path, text string) string {
	path = filepath.Join(w.Dir, path)
	require.NoError(w.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(w.t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func (w world) read(path string) string {
	w.t.Helper()
	data, err := os.ReadFile(filepath.Join(w.Dir, path))
	require.NoError(w.t, err)
	return string(data)
}

func (w world) eventually(check func() error) {
	w.t.Helper()
	require.NoError(w.t, lab.Eventually(check))
}

// sandbox is a probe whose steps fail the test if they go wrong.
type sandbox struct {
	*lab.Sandbox
	t *testing.T
}

func (w world) start(flags string) sandbox {
	w.t.Helper()
	s, err := w.Start(strings.Fields(flags)...)
	require.NoError(w.t, err)
	return sandbox{s, w.t}
}

func (s sandbox) reaches(url string) probe.Result {
	s.t.Helper()
	r := s.Get(url)
	require.Empty(s.t, r.Err)
	require.Equal(s.t, 200, r.Status, r.Text)
	return r
}

func (s sandbox) change(command string, rules ...string) {
	s.t.Helper()
	require.NoError(s.t, s.Change(command, rules...))
}

func (s sandbox) stop() ([]audit.Record, string) {
	s.t.Helper()
	records, notices, err := s.Stop()
	require.NoError(s.t, err)
	return records, notices
}

func requireRefused(t *testing.T, r probe.Result) {
	t.Helper()
	require.True(t, r.Refused(), "%+v", r)
}

func only(records []audit.Record, kind audit.Kind, name string) []audit.Record {
	return slices.DeleteFunc(slices.Clone(records), func(r audit.Record) bool { return r.Kind != kind || r.Name != name })
}

// need fails the test if a program that it uses is missing.
func need(t *testing.T, programs ...string) {
	for _, program := range programs {
		if !slices.ContainsFunc([]string{"/usr/local/bin/", "/usr/bin/", "/bin/", "/usr/sbin/"}, func(dir string) bool {
			_, err := os.Stat(dir + program)
			return err == nil
		}) {
			require.Fail(t, fmt.Sprintf("%s is not installed; run `make deps`", program))
		}
	}
}

func TestVerify(t *testing.T) {
	t.Parallel()
	out, err := exec.Command(plain, "verify").CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Regexp(t, `\n\d\d passed, 0 failed\n$`, string(out))
}
