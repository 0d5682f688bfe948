package service

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/api/ids"
	"sbxd/internal/files/workspace"
	"sbxd/internal/policy/config"
	"sbxd/internal/sandbox/spec"
	"sbxd/internal/sandbox/supervisor"
	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/install"
)

func newService(t *testing.T) *service {
	dir := t.TempDir()
	s := &service{paths: install.Paths{Socket: dir + "/run/socket", State: dir + "/state"}, pending: map[int]int{}}
	lock, err := prepare(s.paths)
	require.NoError(t, err)
	t.Cleanup(func() { lock.Close() })
	return s
}

func (s *service) addRunning(t *testing.T, uid int, name string) (id string) {
	id = ids.New()
	_, err := s.claimName(uid, name, id)
	require.NoError(t, err)
	return id
}

func (s *service) addWorkspace(t *testing.T, uid int, name string) {
	w := workspace.New(s.paths.Scratch()+"/new", workspace.Workspace{Name: name, Mode: api.NoWorkspace})
	require.NoError(t, w.Publish(s.paths.Workspace(uid, name)))
}

func TestAnInstallationHasOneService(t *testing.T) {
	_, err := prepare(newService(t).paths)
	require.ErrorIs(t, err, unix.EWOULDBLOCK)
}

func TestOnlyRootActsForAnother(t *testing.T) {
	claimed := &caller.Caller{UID: 5, GID: 5, Groups: []int{0}, Name: "eve", Home: "/home/eve"}
	user := api.Peer{Ucred: unix.Ucred{Uid: 7, Gid: 8}, Groups: []int{9}}
	require.Equal(t, caller.Caller{UID: 7, GID: 8, Groups: []int{9}, Name: "eve", Home: "/home/eve"}, identify(user, claimed))
	require.Equal(t, *claimed, identify(api.Peer{}, claimed))

	for uid, want := range map[int]entry{0: {5, "key"}, 7: {7, "5/key"}} {
		owner, name := ownerOf(caller.Caller{UID: uid}, "5/key")
		require.Equal(t, want, entry{owner, name})
	}
}

func TestANameIsTakenWhileItsSandboxRunsOrItsWorkspaceStays(t *testing.T) {
	s := newService(t)
	id := s.addRunning(t, 7, "box")
	s.addRunning(t, 8, "box")
	s.addWorkspace(t, 7, "old")
	for _, name := range []string{"box", "old"} {
		_, err := s.claimName(7, name, ids.New())
		require.Equal(t, api.NameTaken, api.CodeOf(err))
	}
	require.Empty(t, s.liveID(entry{7, "old"}), "the attempt left a link")
	s.releaseName(id)
	require.NotEmpty(t, s.liveID(entry{8, "box"}))
	s.addRunning(t, 7, "box")
}

func TestMadeUpNamesDoNotRunOut(t *testing.T) {
	s, names := newService(t), map[string]bool{}
	const count = 1500 // more than there are pairs of words
	for range count {
		name, err := s.claimName(7, "", "id")
		require.NoError(t, err)
		require.NoError(t, api.CheckName("sandbox", name))
		names[name] = true
	}
	require.Len(t, names, count)
}

func TestAUserFindsOnlyTheirOwnAndRootMustSayWhose(t *testing.T) {
	s := newService(t)
	s.addRunning(t, 7, "box")
	s.addRunning(t, 8, "box")
	s.addWorkspace(t, 8, "secret-plan")
	for _, c := range []struct {
		uid     int
		name    string
		want    entry
		problem string
	}{
		{7, "box", entry{7, "box"}, ""}, {0, "8/box", entry{8, "box"}, ""}, {0, "secret-plan", entry{8, "secret-plan"}, ""},
		{7, "8/box", entry{}, "there is no sandbox called 8/box"}, {7, "bix", entry{}, "did you mean box?"},
		{7, "secret-pla", entry{}, "called secret-pla; `sbxd ls` lists them"},
		{0, "box", entry{}, "several users"}, {9, "box", entry{}, "nor any other"},
	} {
		found, err := s.find(c.uid, c.name)
		require.Equal(t, c.want, found)
		if c.problem == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, c.problem)
		}
	}
}

func TestTheStateOfASandboxIsReadFromItsDirectories(t *testing.T) {
	s := newService(t)
	s.addRunning(t, 7, "a")
	s.addRunning(t, 7, "b")
	s.addWorkspace(t, 7, "b")
	s.addWorkspace(t, 7, "c")
	s.addWorkspace(t, 7, "d")
	require.NoError(t, os.WriteFile(s.paths.Workspace(7, "d")+"/workspace.json", []byte("damaged"), 0o600))
	states := map[string]api.State{}
	for _, info := range s.list(7) {
		states[info.Name] = info.State
	}
	require.Equal(t, map[string]api.State{"a": api.Starting, "b": api.Running, "c": api.Exited, "d": api.Exited}, states)
	require.Empty(t, s.list(8))
}

func TestTheLimitOnSandboxesCountsThoseThatRun(t *testing.T) {
	s := newService(t)
	s.addRunning(t, 7, "a")
	s.addRunning(t, 7, "b")
	err := s.register(&supervisor.Job{Spec: spec.Spec{Caller: caller.Caller{UID: 7}}}, config.Limits{Sandboxes: 2})
	require.Equal(t, api.OverLimit, api.CodeOf(err))
}

func TestAStartThatWouldWaitCountsAsARequest(t *testing.T) {
	s := newService(t)
	s.addWorkspace(t, 1000, "box")
	var done func()
	for range maxPending {
		var err error
		done, err = s.admit(1000)
		require.NoError(t, err)
	}
	require.Equal(t, api.OverLimit, api.CodeOf(s.start(nil, caller.Caller{UID: 1000}, &api.Start{Target: api.Target{Sandbox: "box"}})))
	done()
	done()
	require.Equal(t, maxPending-1, s.count(1000, 0))
}
