package main

import (
	"bytes"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"sbxd/internal/api"
	"sbxd/internal/audit"
)

// serveForCompletion stands in for the service.
func serveForCompletion(t *testing.T, answer func(*api.Conn)) {
	socket := filepath.Join(t.TempDir(), "s")
	t.Setenv("SBXD_SOCKET", socket)
	listener, err := api.Listen(socket)
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for socket, err := listener.AcceptUnix(); err == nil; socket, err = listener.AcceptUnix() {
			answer(api.NewConn(socket))
			socket.Close()
		}
	}()
}

func listNames(conn *api.Conn) {
	var event api.Event
	uid := callerUID()
	switch request, _ := api.ReceiveRequest(conn); {
	case request.List != nil:
		event.Sandboxes = []api.SandboxInfo{{Name: "my-box", UID: uid}, {Name: "other", UID: uid}}
	case request.Audit != nil:
		event.Activity = &api.Activity{Log: audit.Log{Sandbox: "my-log", UID: uid}}
	case request.Secret != nil:
		event.Secrets = []api.SecretInfo{{Name: "my-secret", UID: uid}}
	case request.Volume != nil:
		event.Volumes = []api.VolumeInfo{{Name: "my-volume", UID: uid}}
	case request.Policies != nil:
		event.Policies = []api.PolicyInfo{{Name: "my-policy", UID: uid}}
	}
	api.Finish(conn, api.Send(conn, event))
}

// completions returns what the shell is offered for the last word.
func completions(t *testing.T, line string) string {
	var out bytes.Buffer
	root := rootCommand()
	root.SetOut(&out)
	root.SetErr(io.Discard)
	root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, strings.Split(line, " ")...))
	require.NoError(t, root.Execute())
	offered := strings.Fields(out.String())
	return strings.Join(offered[:len(offered)-1], " ") // the last is the directive
}

func TestEveryCommandCompletesItsName(t *testing.T) {
	serveForCompletion(t, listNames)
	special := map[string]string{
		"audit": "my-log", "cp": "my-box:", "secret set": "my-secret", "secret rm": "my-secret", "volume rm": "my-volume",
		"policy set": "my-policy", "policy rm": "my-policy",
	}
	var checked []string
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		for _, sub := range cmd.Commands() {
			walk(sub)
		}
		if path := strings.TrimPrefix(cmd.CommandPath(), "sbxd "); !cmd.Hidden && strings.Contains(cmd.Use, "NAME") {
			want, ok := special[path]
			if !ok {
				want = "my-box"
			}
			assert.Equal(t, want, completions(t, path+" my"), path)
			checked = append(checked, path)
		}
	}
	walk(rootCommand())
	require.Subset(t, checked, []string{"exec", "wait", "publish", "cp", "audit", "volume rm"})

	assert.Equal(t, "other", completions(t, "rm my-box "))
	assert.Empty(t, completions(t, "exec my-box "))
	assert.Equal(t, "other:", completions(t, "cp file o"))
	assert.Empty(t, completions(t, "cp my-box:file o"))
	assert.Equal(t, "claude", completions(t, "run --kit cl"))
}

func TestCompletionStartsNoServiceAndWaitsForNone(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("SBXD_SOCKET", dir+"/s")
	t.Setenv("SBXD_STATE", dir+"/state")
	require.Empty(t, completions(t, "exec "))
	made, err := filepath.Glob(dir + "/*")
	require.NoError(t, err)
	require.Empty(t, made)

	serveForCompletion(t, func(conn *api.Conn) { io.Copy(io.Discard, conn.UnixConn) })
	require.Empty(t, completions(t, "exec "))
}

func TestAge(t *testing.T) {
	now := time.Now()
	for passed, want := range map[time.Duration]string{
		-time.Hour: "0s", 59 * time.Second: "59s", time.Minute: "1m", 47 * time.Hour: "47h", 100 * time.Hour: "4d",
	} {
		assert.Equal(t, want, age(now.Add(-passed), now))
	}
	assert.Equal(t, "-", age(time.Time{}, now))
}
