package tests

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/lab"
)

// requireClean checks that nothing is left of the sandboxes with these ids, or of any other in the lab.
func (w world) requireClean(ids ...string) {
	w.t.Helper()
	require.NoError(w.t, w.StopService())
	left, err := w.Leftovers()
	require.NoError(w.t, err)
	require.Empty(w.t, left)
	for _, id := range ids {
		w.requireNoCgroup(id)
	}
	require.NotContains(w.t, w.host("cat /proc/self/mountinfo"), w.Paths.State)
	require.NotContains(w.t, w.host("cat /proc/self/mountinfo"), w.Paths.Run())
}

func TestAFaultAtAnyStep(t *testing.T) {
	w := newWorld(t)
	faults := filepath.Dir(w.write("faults/steps", ""))
	w.Env = append(w.Env, "SBXD_FAULTS="+faults)
	// steps returns the steps of the last run, and the id of its sandbox.
	steps := func() (names []string, id string) {
		require.NoError(t, w.AwaitCleanUp())
		for line := range strings.Lines(w.read("faults/steps")) {
			m := regexp.MustCompile(`sbxd-(\w+)(?:\.scope)?/supervisor (.*)`).FindStringSubmatch(line)
			id, names = m[1], append(names, m[2])
		}
		w.write("faults/steps", "")
		return names, id
	}
	w.ok("--workspace rw", "touch ran; rm ran")
	all, _ := steps()
	require.Subset(t, all, []string{"bpf", "veth", "gate", "hooks", "container", "command", "release veth"})

	for _, step := range all {
		for _, fault := range []string{"fail", "kill"} {
			releasing := strings.HasPrefix(step, "release ")
			file := w.write("faults/"+fault, step)
			r := w.run("--workspace rw", "touch ran")
			_, id := steps()
			if !releasing {
				require.Equal(t, 125, r.status, "%s at %s", fault, step)
				require.Regexp(t, "injected fault at "+step+"|supervisor failed", r.stderr)
				require.NoFileExists(t, w.Project+"/ran")
			}
			w.requireClean(id)
			os.Remove(file)
			os.Remove(w.Project + "/ran")
			os.Remove(w.Paths.Log()) // it tells of the fault
		}
	}
}

func TestKillingAnyProcessOfOursOpensNothing(t *testing.T) {
	w := newWorld(t)
	for _, victims := range [][]string{{"client"}, {"supervisor"}, {"service", "supervisor"}} {
		cmd := w.shell("--name box --allow a.test", `curl -sS https://a.test/
			for i in $(seq 3000); do curl -s --resolve b.test:443:203.0.113.10 https://b.test/ || true; done`)
		out := w.piped(cmd)
		id, err := os.Readlink(w.Paths.NameLink(0, "box"))
		require.NoError(t, err)
		service, err1 := w.Service()
		supervisor, err2 := w.Supervisor(id)
		require.NoError(t, errors.Join(err1, err2))
		for _, victim := range victims {
			require.NoError(t, syscall.Kill(map[string]int{"client": cmd.Process.Pid, "service": service, "supervisor": supervisor}[victim], syscall.SIGKILL))
		}
		io.Copy(io.Discard, out)
		require.Error(t, cmd.Wait())
		w.requireClean(id)
		require.Empty(t, w.listed())
		require.False(t, w.Origin.Saw("b.test"))
	}
}

func TestASandboxOutlivesTheService(t *testing.T) {
	w := newWorld(t)
	s := w.start("--allow a.test")
	service, err := w.Service()
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(service, syscall.SIGKILL))
	s.reaches("https://a.test/")
	s.change("allow", "b.test")
	s.reaches("https://b.test/")
	s.stop()
	w.requireClean(s.ID)
}

func TestServiceLeavesWhenIdleAndManyCanStartItAtOnce(t *testing.T) {
	w := newWorld(t)
	var commands []*lab.Cmd
	for i := range 6 {
		commands = append(commands, w.shell("--allow a.test", fmt.Sprintf("curl -fsS https://a.test/%d", i)))
		require.NoError(t, commands[i].Start())
	}
	for _, cmd := range commands {
		require.NoError(t, cmd.Wait())
	}
	w.eventually(func() error {
		if _, err := os.Stat(w.Paths.Socket); err == nil {
			return errors.New("the service is still there")
		}
		return nil
	})
	w.requireClean()
}
