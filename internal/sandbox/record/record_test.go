package record

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/api"
	"sbxd/internal/policy"
)

func TestARecordHoldsNoKey(t *testing.T) {
	run := &api.Run{
		Env:         []api.Bytes{"FIXED=hunter2", "PASSED=hunter2", "FIXED=yes", "KEY=hunter2"},
		HostEnv:     []api.Bytes{"KEY=hunter2"},
		Image:       &api.Image{Ref: "debian", Env: []api.Bytes{"TOKEN=hunter2"}},
		SSHAuthSock: "/tmp/hunter2",
		Allow:       []string{"a.test", "**"},
		Credentials: map[string]policy.Credential{"key": {Env: []string{"KEY"}}},
		Store:       api.Store{FixedEnv: []string{"FIXED", "KEY"}, PassedEnv: []string{"UNSET"}, Once: []string{"**"}},
	}
	dir := t.TempDir()
	require.NoError(t, Replace(dir, New(run)))
	text, err := os.ReadFile(filepath.Join(dir, file))
	require.NoError(t, err)
	require.NotContains(t, string(text), "hunter2")

	stored, err := Read(dir)
	require.NoError(t, err)
	require.Equal(t, []api.Bytes{"FIXED=yes"}, stored.Run.Env)
	require.Equal(t, []string{"KEY", "PASSED", "UNSET"}, stored.Run.Store.PassedEnv)
	require.Equal(t, []string{"a.test"}, stored.Run.Allow)
	require.Equal(t, stored, New(&stored.Run), "a second start stores the same")
	require.Len(t, run.Image.Env, 1, "the request is still needed")
	require.Equal(t, []string{"a.test", "**"}, run.Allow)
}

func TestARecordHoldsNoAWSKey(t *testing.T) {
	run := &api.Run{
		Credentials: map[string]policy.Credential{"aws": {Inject: []policy.Injection{{On: "a.test", SigV4: &policy.SigV4{}}}}},
	}
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION"} {
		run.Env, run.Store.FixedEnv = append(run.Env, api.Bytes(name+"=given")), append(run.Store.FixedEnv, name)
	}
	require.Equal(t, []api.Bytes{"AWS_REGION=given"}, New(run).Run.Env)
}

func TestOnlyARecordThatIsUnderstoodIsRead(t *testing.T) {
	dir := t.TempDir()
	for text, want := range map[string]string{
		`{"v":2}`: "newer sbxd", `{"v":1,"protocol":999}`: "newer sbxd", `{"v":1,"run":`: "damaged", `{}`: "damaged",
		"": fs.ErrNotExist.Error(), "\x00\x00": fs.ErrNotExist.Error(),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600))
		_, err := Read(dir)
		require.ErrorContains(t, err, want, text)
	}
}

func TestOnlyWhatShapedTheLayersCannotChange(t *testing.T) {
	stored := api.Run{Dir: "/project", Workspace: api.CopyOnWrite, Image: &api.Image{Ref: "debian"}}
	for flag, change := range map[string]func(*api.Run){
		"--workspace": func(r *api.Run) { r.Workspace = api.ReadWrite },
		"--dir":       func(r *api.Run) { r.Dir = "/other" },
		"--user":      func(r *api.Run) { r.Root = true },
		"--image":     func(r *api.Run) { r.Image = nil },
		"--hide":      func(r *api.Run) { r.Hide = []string{".env"} },
	} {
		wanted := stored
		change(&wanted)
		require.ErrorContains(t, CheckChange("box", &stored, &wanted), flag)
	}
	wanted := stored
	wanted.Allow, wanted.Memory, wanted.Image = []string{"a.test"}, 1<<30, &api.Image{Ref: "debian", Pull: api.PullNever}
	require.NoError(t, CheckChange("box", &stored, &wanted))
}
