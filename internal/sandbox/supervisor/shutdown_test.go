package supervisor

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/sys/systemd"
)

func TestTheStopSignalStopsASandboxOnlyIfSystemdSaysSo(t *testing.T) {
	ours, _ := connected(t)
	s := newSandbox(Job{}, ours)
	answers := make(chan bool)
	s.shutdown.ask = func() (bool, error) { return <-answers, nil }
	s.watchShutdown()
	for _, stopping := range []bool{false, false, true} {
		require.NoError(t, s.stopping.Err())
		require.NoError(t, syscall.Kill(os.Getpid(), systemd.StopSignal))
		answers <- stopping
	}
	<-s.stopping.Done()
	require.Equal(t, errShutdown, context.Cause(s.stopping))
	require.True(t, s.shutdown.hasBegun(), "without asking again")
}

func TestAShutdownKeepsTheWorkspaceThatTheClientWouldHaveTaken(t *testing.T) {
	for name, end := range map[string]func(*sandbox){
		"the scope is first":       func(s *sandbox) { s.stop(errShutdown) },
		"the client is killed":     func(s *sandbox) { s.stop(errors.New("its client is gone")) },
		"the client sends SIGTERM": func(s *sandbox) { s.client.signalled.Store(true) },
	} {
		s := published(t, false)
		s.shutdown.ask = func() (bool, error) { return true, nil }
		upper, _ := s.workspace.ProjectLayers()
		require.NoError(t, os.MkdirAll(filepath.Join(upper, "work"), 0o700))
		s.life.moveTo(running)
		s.life.moveTo(stopped)
		require.False(t, s.endsAtShutdown(), "a command that ends by itself does not wait for systemd")
		end(s)
		require.NoError(t, s.finalize(143), name)
		require.Equal(t, stopped, s.life.state, name)
		record, err := os.ReadFile(s.paths.Workspace(7, "box") + "/workspace.json")
		require.NoError(t, err, name)
		require.Contains(t, string(record), `"exit":143`, name)
	}
}
