package spec

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"sbxd/internal/api"
	"sbxd/internal/api/ids"
	"sbxd/internal/policy"
	"sbxd/internal/policy/config"
	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/rpc"
	"sbxd/runtime"
)

var ann = caller.Caller{UID: 4201, GID: 100, Name: "ann", Home: "/srv/home/ann"}

func TestASpecIsResolvedHoldsNoKeyAndSurvivesItsWayToTheSupervisor(t *testing.T) {
	s, session, err := Resolve(ann, &api.Run{
		Workspace: api.CopyOnWrite, Dir: "/work//project/", OnDeny: api.Explain, Detach: true, TimeoutMS: 1500, Args: []api.Bytes{"ls", "\xff"},
		Mounts:  []api.Mount{{Source: "/data", Target: "~/data", Mode: api.ReadOnly}},
		HostEnv: []api.Bytes{"KEY=hunter2"}, Image: &api.Image{Ref: "alpine", Env: []api.Bytes{"PASSWORD=hunter2"}},
		Credentials: map[string]policy.Credential{"k": {Inject: []policy.Injection{{On: "a.test", Basic: new("")}}}},
		Secrets:     map[string]*policy.Secret{"k": {Command: []string{"pass"}, Refresh: policy.Duration(time.Hour)}},
	}, config.Config{})
	require.NoError(t, err)
	require.True(t, ids.Valid(s.ID))
	require.Equal(t, "/work/project /srv/home/ann/data 1.5s true", fmt.Sprint(s.Project.Dir, " ", s.Mounts[0].Target, " ", s.Timeout, " ", s.Keep))
	require.Equal(t, []string{"KEY=hunter2", "PASSWORD=hunter2"}, append(session.KeyEnv, session.ImageEnv...))

	data, err := rpc.Marshal(s)
	require.NoError(t, err)
	require.NotContains(t, string(data), "hunter2")
	received, err := rpc.Unmarshal[Spec](data)
	require.NoError(t, err)
	require.Equal(t, s, received)
}

func TestTheAdministratorsLimitsFillInAndBound(t *testing.T) {
	admin := config.Limits{Memory: 1 << 30, PIDs: 100}
	limits, err := resolveLimits(&api.Run{CPUs: 2}, admin)
	require.NoError(t, err)
	require.Equal(t, runtime.Limits{Memory: 1 << 30, CPUs: 2, PIDs: 100}, limits)
	limits, err = resolveLimits(&api.Run{Memory: 1 << 29, PIDs: 4096}, admin)
	require.NoError(t, err)
	require.Equal(t, runtime.Limits{Memory: 1 << 29, PIDs: 100}, limits)
	_, err = resolveLimits(&api.Run{Memory: 1<<30 + 1}, admin)
	require.Equal(t, api.OverLimit, api.CodeOf(err))
}

func TestTheUserMirrorsTheCallerWhereThatIsSafe(t *testing.T) {
	owner := runtime.Owner{UID: 4201, GID: 100}
	require.Equal(t, User{"ann", "/srv/home/ann", owner}, UserFor(ann, false))
	require.Equal(t, Root, UserFor(ann, true))
	require.Equal(t, User{"agent", "/home/agent", runtime.Owner{UID: 1000, GID: 1000}}, UserFor(caller.Caller{Name: "root", Home: "/root"}, false))
	for _, wish := range [][2]string{{"root", "/"}, {"a:0:0", "/home/a:b"}, {"a\nb", "/home/a\nb"}, {"", "relative/home/path"}} {
		require.Equal(t, User{"agent", "/home/agent", owner}, UserFor(caller.Caller{UID: 4201, GID: 100, Name: wish[0], Home: wish[1]}, false))
	}
	require.Equal(t, []string{"A=~", "B=/root/b"}, Root.Env(map[string]string{"B": "~/b", "A": "~"}))
}
