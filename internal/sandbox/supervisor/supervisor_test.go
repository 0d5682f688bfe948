package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"sbxd/internal/api"
	"sbxd/internal/api/ids"
	"sbxd/internal/audit"
	"sbxd/internal/backend"
	"sbxd/internal/sandbox/spec"
	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/install"
	"sbxd/internal/sys/rpc"
)

func TestOnlyTheListedStepsAreTaken(t *testing.T) {
	legal := map[string]bool{
		"starting running": true, "starting stopped": true, "starting removed": true, "running stopped": true, "stopped removed": true,
	}
	for from := starting; from <= removed; from++ {
		for to := starting; to <= removed; to++ {
			l := &lifecycle{state: from}
			if step := fmt.Sprint(from, to); legal[step] {
				l.moveTo(to)
				require.Equal(t, to, l.state)
			} else {
				require.Panics(t, func() { l.moveTo(to) }, step)
			}
		}
	}
}

func TestRequestsReachASetupButExecDoesNot(t *testing.T) {
	l := &lifecycle{name: "box"}
	use, succeed := func(*workload) error { return nil }, func() error { return nil }
	require.Equal(t, api.NotRunning, api.CodeOf(l.with(use)))

	require.NoError(t, l.begin(&workload{isSetup: true}, succeed))
	require.NoError(t, l.with(use))
	require.EqualError(t, l.whileRunning(use), "the sandbox box is still being set up")
	l.end()

	require.Error(t, l.begin(&workload{}, func() error { return errors.New("no") }))
	require.False(t, l.ran())
	require.Error(t, l.with(use))

	require.NoError(t, l.begin(&workload{}, succeed))
	require.NoError(t, l.whileRunning(use))
	l.end()
	l.moveTo(stopped)
	require.True(t, l.ran())
	require.Equal(t, api.NotRunning, api.CodeOf(l.whileRunning(use)))
}

// connected returns a supervisor's end of a connection, and the client's.
func connected(t *testing.T) (ours, theirs *api.Conn) {
	a, b, err := rpc.Pair()
	require.NoError(t, err)
	ours, err1 := api.FileConn(a)
	theirs, err2 := api.FileConn(b)
	require.NoError(t, errors.Join(err1, err2))
	t.Cleanup(func() { theirs.Close() })
	return ours, theirs
}

func TestAClientThatDoesNotReadLosesRefusalsFirstAndIsToldHowMany(t *testing.T) {
	ours, theirs := connected(t)
	c := &client{conn: ours, sandbox: &spec.Spec{Name: "box"}, records: true} // nothing sends in the background
	for range maxBacklog/2 + 7 {
		c.record(audit.Record{Kind: audit.DNS, Verdict: audit.Deny})
	}
	c.record(audit.Record{Kind: audit.HTTP, Verdict: audit.Allow})
	c.progress("first")
	c.progress("second")
	go c.finish(api.Event{Exit: new(0)})

	counts := map[string]uint64{}
	for {
		event, err := api.Receive[api.Event](theirs)
		require.NoError(t, err)
		if event.Exit != nil {
			break
		} else if event.Progress != nil {
			counts[*event.Progress]++
		} else {
			counts[string(event.Record.Kind)] += max(event.Record.Count, 1)
		}
	}
	require.Equal(t, map[string]uint64{"dns": maxBacklog / 2, "http": 1, "second": 1, "lost": 7}, counts)
}

func TestASandboxStopsWhenItsClientGoes(t *testing.T) {
	ours, theirs := connected(t)
	s := newSandbox(Job{}, ours)
	require.NoError(t, s.stopping.Err())
	theirs.Close()
	<-s.stopping.Done()
	require.EqualError(t, context.Cause(s.stopping), "its client is gone")
}

// published returns a sandbox whose workspace is in its place.
func published(t *testing.T, keep bool) *sandbox {
	dir := t.TempDir()
	job := Job{Paths: install.Paths{State: dir, Socket: dir + "/socket"}, Spec: spec.Spec{
		ID: ids.New(), Name: "box", Caller: caller.Caller{UID: 7}, Keep: keep, Project: spec.Project{Mode: api.NoWorkspace},
	}}
	ours, _ := connected(t)
	s := newSandbox(job, ours)
	require.NoError(t, errors.Join(os.MkdirAll(s.scratch(""), 0o700), os.MkdirAll(s.paths.Workspaces(), 0o700)))
	s.workspace = s.newWorkspace()
	require.NoError(t, s.publishWorkspace())
	return s
}

func TestAWorkspaceWithoutChangesGoesUnlessItIsToBeKept(t *testing.T) {
	for keep, want := range map[bool]state{false: removed, true: stopped} {
		s := published(t, keep)
		s.life.moveTo(running)
		s.life.moveTo(stopped)
		require.NoError(t, s.finalize(3))
		require.Equal(t, want, s.life.state)
		record, err := os.ReadFile(s.paths.Workspace(7, "box") + "/workspace.json")
		require.Equal(t, keep, err == nil)
		require.Equal(t, keep, strings.Contains(string(record), `"exit":3`))
	}
}

func TestAStartThatFailsLeavesNoWorkspaceAndNamesTheCause(t *testing.T) {
	s := published(t, true)
	s.stop(errors.New("the disk is full"))
	require.EqualError(t, s.abandon(nil, context.Canceled), "the sandbox did not start: the disk is full")
	require.Equal(t, removed, s.life.state)
	require.NoDirExists(t, s.paths.Workspace(7, "box"))
}

type killable struct {
	backend.Instance
	kill func()
}

func (k killable) Kill() { k.kill() }

func TestTheDiskLimitHoldsWhileASandboxStops(t *testing.T) {
	s := published(t, true)
	s.admin.Limits.Disk = 1 << 20
	alive, kill := context.WithTimeout(t.Context(), time.Minute)
	defer kill()
	require.NoError(t, s.life.begin(&workload{Instance: killable{kill: kill}}, func() error { return nil }))
	s.stop(errors.New("the user stopped it"))
	require.NoError(t, s.watchDisk())

	require.NoError(t, os.WriteFile(s.paths.Workspace(7, "box")+"/large", []byte(strings.Repeat("x", 2<<20)), 0o600))
	<-alive.Done()
	require.ErrorIs(t, alive.Err(), context.Canceled)
}

func TestATranscriptKeepsTheStartAndShowsTheEnd(t *testing.T) {
	var shown []string
	tr := transcript{progress: func(line string) { shown = append(shown, line) }}
	start := tr.read(strings.NewReader("first\n\n\x1b[2Jsecond\n" + strings.Repeat("more\n", 300_000) + "last"))
	require.Equal(t, []string{"first", `\x1b[2Jsecond`}, shown[:2])
	require.InDelta(t, 1<<20, len(start), 10)
	require.Len(t, tr.last, 21)
	require.Equal(t, "\n  last", tr.last[20])
}

// echoing is an instance whose every port leads to one address.
type echoing struct {
	backend.Instance
	addr *net.TCPAddr
}

func (e echoing) Dial(context.Context, uint16) (backend.Stream, error) {
	return net.DialTCP("tcp", nil, e.addr)
}

func TestAPublishedPortPassesOnTheEndOfEachDirection(t *testing.T) {
	listen := func() *net.TCPListener {
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		require.NoError(t, err)
		t.Cleanup(func() { l.Close() })
		return l
	}
	inside, outside := listen(), listen()
	go forward(outside, echoing{addr: inside.Addr().(*net.TCPAddr)}, 80)
	go func() {
		conn, _ := inside.Accept()
		request, _ := io.ReadAll(conn)
		conn.Write(append([]byte("got "), request...))
		conn.Close()
	}()
	client, err := net.DialTCP("tcp", nil, outside.Addr().(*net.TCPAddr))
	require.NoError(t, err)
	defer client.Close()
	client.Write([]byte("all of it"))
	require.NoError(t, client.CloseWrite())
	answer, err := io.ReadAll(client)
	require.NoError(t, err)
	require.Equal(t, "got all of it", string(answer))
}

func TestACommandThatAFailedVMTookWithItIsToldTheCause(t *testing.T) {
	require.Contains(t, whyKilled(nil), "the sandbox stopped")
	require.Equal(t, "the command was killed because the VM failed", whyKilled(errors.New("the VM failed")))
}
