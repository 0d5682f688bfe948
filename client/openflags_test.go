package client

import (
	"context"
	"encoding/json"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"sbxd/internal/api"
	"sbxd/internal/sys/caller"
)

func TestOpenStoresEveryOptionThatDescribesTheSandbox(t *testing.T) {
	given := RunOptions{
		Command: Command{Env: []string{"A=b"}},
		User:    "root", WorkDir: "/w", OnDeny: OnDenyAsk, Workspace: ReadOnly, Hide: []string{"h"},
		Policy: PolicyOptions{
			Allow: []string{"a"}, Deny: []string{"d"}, AllowFiles: []string{"/a"}, Files: []string{"/f"}, Kits: []string{"claude", "/k"},
			Secrets: []string{"K@a"}, UseSecrets: []string{"K"}, Inspect: true,
		},
		Ports:         []Port{{Host: netip.MustParseAddrPort("127.0.0.1:80"), Port: 80}},
		Mounts:        []Mount{{Source: "/usr", Target: "/t", Mode: ReadOnly}},
		Volumes:       []VolumeMount{{Name: "v", Target: "/v"}},
		Image:         &Image{Ref: "debian"},
		AgentSettings: true, Tools: true, SSHAgent: true, NoCache: true, Isolation: IsolationVM, Docker: true, Nested: true,
		Memory: 1 << 30, PIDs: new(int64(0)), Timeout: time.Minute, Explicit: []Setting{SettingCPUs},
	}
	forOneCall := []string{
		"Name", "Dir", "Detach", "NoTerminal", "Keep", "PatchFile", "Branch", "AuditFile", "ResultFile", "LearnFile", "OnRecord", "OnChanges",
	}
	for _, options := range []reflect.Value{reflect.ValueOf(given), reflect.ValueOf(given.Policy)} {
		for field, value := range options.Fields() {
			if field.Name != "CPUs" && !slices.Contains(forOneCall, field.Name) {
				require.False(t, value.IsZero(), "add %s to openFlags, and to this test", field.Name)
			}
		}
	}
	flags, err := newOpenFlags(caller.Caller{}, "/project", &given)
	require.NoError(t, err)
	text, err := json.Marshal(openFlags{}.with(flags))
	require.NoError(t, err)
	stored, err := readOpenFlags(text)
	require.NoError(t, err)
	var restored RunOptions
	stored.with(openFlags{}).setIn(&restored)
	require.Equal(t, given, restored)
	require.Empty(t, stored.differences(stored.with(flags)))

	_, err = readOpenFlags([]byte(`{"later": true}`))
	require.ErrorContains(t, err, "newer sbxd")
}

func TestLaterFlagsAddToTheStoredOnes(t *testing.T) {
	stored := openFlags{Deny: []string{"a"}, Env: []api.Bytes{"A=1", "B"}, Memory: 1, CPUs: 2, Tools: true}
	merged := stored.with(openFlags{Deny: []string{"b", "a"}, Env: []api.Bytes{"A=2"}, CPUs: 3, Explicit: []Setting{SettingTools, SettingCPUs}})
	require.Equal(t, openFlags{
		Deny: []string{"a", "b"}, Env: []api.Bytes{"A=2", "B"}, Memory: 1, CPUs: 3, Explicit: []Setting{SettingTools},
	}, merged)
	require.Equal(t, []string{"--deny", "--env", "--tools", "--cpus"}, stored.differences(merged))
}

func TestAValueFromTheEnvironmentIsNotStored(t *testing.T) {
	t.Setenv("TOKEN", "hunter2")
	t.Setenv("OTHER", "ours")
	require.Equal(t, []string{"OTHER"}, fixedEnv([]string{"TOKEN=hunter2", "OTHER=chosen", "LAST=chosen", "LAST"}))
}

func TestOpenAndStartNeedAServiceThatFindsSandboxes(t *testing.T) {
	s := serve(t, func(p peer, _ api.Request) { p.send(api.Event{Error: "restart it", Code: api.OldService}) })
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for ctx, want := range map[context.Context]error{t.Context(): ErrServiceTooOld, cancelled: context.Canceled} {
		require.ErrorIs(t, errorOf(s.Open(ctx, OpenOptions{})), want)
		require.ErrorIs(t, errorOf(s.Start(ctx, "box", StartOptions{})), want)
	}
	sent := s.received()
	require.Len(t, sent, 2)
	require.Equal(t, []int{3, 3}, []int{sent[0].V, sent[1].V})
	require.Equal(t, &api.Find{Project: api.Bytes(s.project)}, sent[0].Find)
	require.Equal(t, "box", sent[1].Find.Sandbox)
}

func TestFlagsThatWereJustReplacedAreNotAnnounced(t *testing.T) {
	stored := openFlags{Allow: []string{"a"}, Isolation: IsolationVM, Nested: true, Explicit: []Setting{"docker"}}
	later := openFlags{Allow: []string{"b"}, Isolation: IsolationContainer, Docker: true, Explicit: []Setting{"nested"}}
	require.Equal(t, "--allow a", stored.without(later).String())
	require.Equal(t, "--allow a --isolation vm --docker (off) --nested", stored.without(openFlags{}).String())
}

func TestAResetThatTakesTheVMAwayGivesANotice(t *testing.T) {
	var notices []string
	o := OpenOptions{Reset: true}
	o.Hooks.Notice = func(text string) { notices = append(notices, text) }
	wasVM := &api.Record{Run: api.Run{Isolation: "vm"}}
	o.noticeLostVM(nil, &api.Run{})
	o.noticeLostVM(wasVM, &api.Run{Isolation: "vm"})
	require.Empty(t, notices)
	o.noticeLostVM(wasVM, &api.Run{})
	require.Len(t, notices, 1)
}
