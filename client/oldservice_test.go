package client

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/api"
)

func TestAgentsKitsLoseOnlyWhatAServiceOfVersion3Lacks(t *testing.T) {
	var stored atomic.Pointer[api.Record]
	s := serve(t, func(p peer, r api.Request) {
		switch {
		case r.V > 3:
			p.send(api.Event{Error: "restart it after an upgrade", Code: api.OldService})
		case r.Find != nil && stored.Load() == nil:
			p.send(api.Event{Error: "there is none", Code: api.NoSandbox})
		case r.Find != nil:
			p.send(api.Event{Found: &api.Found{Sandbox: api.SandboxInfo{Name: "box", State: api.Exited}, Record: stored.Load()}})
			p.exit(0)
		default:
			p.exit(0)
		}
	})
	last := func() api.Request { return s.received()[len(s.received())-1] }
	options := RunOptions{Policy: PolicyOptions{Kits: []string{"claude", "copilot"}}}

	require.NoError(t, errorOf(s.Run(t.Context(), options)))
	require.NotEmpty(t, last().Run.Caches)

	require.NoError(t, errorOf(s.Open(t.Context(), OpenOptions{RunOptions: options})))
	require.EqualValues(t, s.project, last().Run.Store.Project)

	stored.Store(&api.Record{Run: *last().Run})
	require.NoError(t, errorOf(s.Open(t.Context(), OpenOptions{RunOptions: options})))
	require.NotNil(t, last().Start)
	require.NoError(t, errorOf(s.Start(t.Context(), "box", StartOptions{})))
	require.NotNil(t, last().Start)
}
