package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"sbxd/internal/api"
	"sbxd/internal/audit"
)

func errorOf[T any](_ T, err error) error { return err }

func lastError[T any](items iter.Seq2[T, error]) (last error) {
	for _, last = range items {
	}
	return last
}

// everyRequest has a call of each method that takes a context, with the request that it must send.
var everyRequest = map[string]struct {
	wire string
	call func(*Client, context.Context) error
}{
	"Run": {"", func(c *Client, ctx context.Context) error { return errorOf(c.Run(ctx, RunOptions{})) }},
	"Exec": {"", func(c *Client, ctx context.Context) error {
		return errorOf(c.Exec(ctx, "box", ExecOptions{}))
	}},
	"Attach": {`"attach":{"sandbox":"box"}`, func(c *Client, ctx context.Context) error {
		return errorOf(c.Attach(ctx, "box", AttachOptions{}))
	}},
	"Wait": {`"wait":{"sandbox":"box"}`, func(c *Client, ctx context.Context) error { return errorOf(c.Wait(ctx, "box")) }},
	"Publish": {"", func(c *Client, ctx context.Context) error {
		return errorOf(c.Publish(ctx, "box", Port{Host: netip.MustParseAddrPort("127.0.0.1:8080"), Port: 80}))
	}},
	"AddRules": {`"change":{"sandbox":"box","allow":["a.test"],"deny":["b.test"]}`, func(c *Client, ctx context.Context) error {
		return c.AddRules(ctx, "box", Rules{Allow: []string{"A.test"}, Deny: []string{"b.test"}})
	}},
	"Allow": {`"change":{"sandbox":"box","allow":["a.test"]}`, func(c *Client, ctx context.Context) error {
		return errorOf(c.Allow(ctx, "box", AllowOptions{Rules: []string{"A.test"}}))
	}},
	"SetPolicy": {"", func(c *Client, ctx context.Context) error { return c.SetPolicy(ctx, "agent", SetPolicyOptions{}) }},
	"Policies":  {`"policies":{"action":"list"}`, func(c *Client, ctx context.Context) error { return errorOf(c.Policies(ctx)) }},
	"RemovePolicy": {`"policies":{"action":"remove","name":"agent"}`, func(c *Client, ctx context.Context) error {
		return c.RemovePolicy(ctx, "agent")
	}},
	"List": {`"list":{}`, func(c *Client, ctx context.Context) error { return errorOf(c.List(ctx)) }},
	"Logs": {`"logs":{"sandbox":"box","follow":true}`, func(c *Client, ctx context.Context) error {
		return lastError(c.Logs(ctx, "box", LogsOptions{Follow: true}))
	}},
	"Stop": {`"stop":{"sandbox":"box"}`, func(c *Client, ctx context.Context) error { return c.Stop(ctx, "box") }},
	"Remove": {`"delete":{"sandbox":"box"}`, func(c *Client, ctx context.Context) error {
		return c.Remove(ctx, "box", RemoveOptions{})
	}},
	"Diff": {`"export":{"sandbox":"box","streams":["files","refs"]}`, func(c *Client, ctx context.Context) error {
		return errorOf(c.Diff(ctx, "box", DiffOptions{}))
	}},
	"Apply": {`"export":{"sandbox":"box","streams":["bundle","files","refs","versions"]}`, func(c *Client, ctx context.Context) error {
		return errorOf(c.Apply(ctx, "box", ApplyOptions{}))
	}},
	"Branch": {`"export":{"sandbox":"box","streams":["git"]}`, func(c *Client, ctx context.Context) error {
		return errorOf(c.Branch(ctx, "box", BranchOptions{}))
	}},
	"Copy": {`"copy":{"sandbox":"box","path":"dist"}`, func(c *Client, ctx context.Context) error {
		return errorOf(c.Copy(ctx, Location{Sandbox: "box", Path: "dist"}, Location{Path: "."}))
	}},
	"Audit": {`"audit":{"sandbox":"box","denied":true}`, func(c *Client, ctx context.Context) error {
		return lastError(c.Audit(ctx, "box", AuditOptions{Denied: true}))
	}},
	"AuditLogs": {`"audit":{"sandbox":""}`, func(c *Client, ctx context.Context) error { return errorOf(c.AuditLogs(ctx)) }},
	"AuditSummary": {`"audit":{"sandbox":"box"}`, func(c *Client, ctx context.Context) error {
		return errorOf(c.AuditSummary(ctx, "box"))
	}},
	"Activity": {`"watch":{"sandbox":"box"}`, func(c *Client, ctx context.Context) error {
		return errorOf(c.Activity(ctx, "box", ActivityOptions{}))
	}},
	"Activities": {`"watch":{"sandbox":"","max_conns":0}`, func(c *Client, ctx context.Context) error {
		return errorOf(c.Activities(ctx, ActivityOptions{MaxConns: new(0)}))
	}},
	"SetSecret": {`"secret":{"action":"set","name":"K","value":"v","hosts":["a.test"]}`, func(c *Client, ctx context.Context) error {
		return c.SetSecret(ctx, "K", "v", SecretOptions{Hosts: []string{"a.test"}})
	}},
	"Secrets": {`"secret":{"action":"list"}`, func(c *Client, ctx context.Context) error { return errorOf(c.Secrets(ctx)) }},
	"RemoveSecret": {`"secret":{"action":"remove","name":"K"}`, func(c *Client, ctx context.Context) error {
		return c.RemoveSecret(ctx, "K")
	}},
	"Volumes": {`"volume":{"action":"list"}`, func(c *Client, ctx context.Context) error { return errorOf(c.Volumes(ctx)) }},
	"RemoveVolume": {`"volume":{"action":"remove","name":"v"}`, func(c *Client, ctx context.Context) error {
		return c.RemoveVolume(ctx, "v")
	}},
	"Prune": {`"prune":{}`, func(c *Client, ctx context.Context) error { return errorOf(c.Prune(ctx)) }},
}

func TestEveryRequestIsSentInTheLowestVersion(t *testing.T) {
	for method := range reflect.TypeFor[*Client]().Methods() {
		// These need more of an answer than success, or of the environment, and have tests of their own.
		elsewhere := []string{"Open", "Start", "ProjectSandbox", "Sync", "ServeSSH", "RenewSSHAgent"}
		if method.Type.In(1) == reflect.TypeFor[context.Context]() && !slices.Contains(elsewhere, method.Name) {
			require.Contains(t, slices.Collect(maps.Keys(everyRequest)), method.Name)
		}
	}
	s := serve(t, func(p peer, _ api.Request) {
		io.WriteString(p, `{"from_a_later_release":{}}`+"\n")
		p.exit(0)
	})
	for name, request := range everyRequest {
		require.NoError(t, request.call(s.Client, t.Context()), name)
		sent := s.received()[len(s.received())-1]
		version := 1
		if sent.Export != nil || sent.Copy != nil {
			version = 2
		}
		if sent.Attach != nil || sent.Wait != nil || sent.Publish != nil {
			version = 3
		}
		if sent.Policies != nil {
			version = 4
		}
		require.Equal(t, version, sent.V, name)
		sent.For = nil
		if text, _ := json.Marshal(sent); request.wire != "" {
			require.Equal(t, fmt.Sprintf(`{"v":%d,%s}`, version, request.wire), string(text))
		}
	}
}

func TestEveryRequestEndsWithItsContext(t *testing.T) {
	for name, request := range everyRequest {
		for _, midway := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/", midway), func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				s := serve(t, func(p peer, _ api.Request) {
					if midway {
						p.send(api.Event{Notice: "working"})
					}
					cancel()
					p.awaitHangUp() // the test's clean-up waits for this
				})
				require.Equal(t, context.Canceled, request.call(s.Client, ctx))
				require.Equal(t, context.Canceled, request.call(s.Client, ctx))
				require.Len(t, s.received(), 1, "nothing is sent once the context has ended")
			})
		}
	}
}

func TestEveryRequestReturnsErrorsOfTheRightKind(t *testing.T) {
	var last atomic.Pointer[api.Event]
	s := serve(t, func(p peer, _ api.Request) {
		p.send(api.Event{Notice: "working"})
		if event := last.Load(); event != nil {
			p.send(*event)
		}
	})
	absent, err := New(Options{Socket: s.project + "/none"})
	require.NoError(t, err)
	for name, request := range everyRequest {
		require.ErrorIs(t, request.call(absent, t.Context()), ErrNoService, name)
		last.Store(nil)
		require.ErrorIs(t, request.call(s.Client, t.Context()), ErrDisconnected, name)
		last.Store(&api.Event{Error: "in its own words", Code: api.NoSandbox})
		err := request.call(s.Client, t.Context())
		require.ErrorIs(t, err, ErrNoSandbox, name)
		require.NotErrorIs(t, err, ErrNotRunning, name)
		require.EqualError(t, err, "in its own words", name)
	}
	last.Store(&api.Event{Error: "of a later release", Code: "unknown"})
	require.EqualError(t, s.Stop(t.Context(), "box"), "of a later release")
}

func TestTheFirstReleasesRefusalOfAVersionIsErrServiceTooOld(t *testing.T) {
	s := serve(t, func(p peer, _ api.Request) {
		p.send(api.Event{Error: "the service speaks version 1 of the protocol, not 2; restart it after an upgrade"})
	})
	_, err := s.Run(t.Context(), RunOptions{})
	require.ErrorIs(t, err, ErrServiceTooOld)
	require.ErrorContains(t, err, "restart it")
	require.Len(t, s.received(), 1, "it is not tried again in another version")
}

func TestARequestIsRepeatedOnlyIfTheServiceLeftWithoutAnswering(t *testing.T) {
	var unanswered atomic.Int32
	s := serve(t, func(p peer, _ api.Request) {
		if unanswered.Add(-1) < 0 {
			p.exit(0)
		}
	})
	unanswered.Store(2)
	require.NoError(t, s.Stop(t.Context(), "box"))
	require.Len(t, s.received(), 3)
	unanswered.Store(100)
	require.ErrorIs(t, s.Stop(t.Context(), "box"), ErrDisconnected)
}

func TestLeavingALoopEndsItsRequest(t *testing.T) {
	ended := make(chan struct{})
	s := serve(t, func(p peer, _ api.Request) {
		p.send(api.Event{Output: &api.Output{Stream: api.Stderr, Data: "\xff"}})
		p.awaitHangUp()
		close(ended)
	})
	for output, err := range s.Logs(t.Context(), "box", LogsOptions{Follow: true}) {
		require.NoError(t, err)
		require.Equal(t, Output{Data: []byte{0xff}, Stderr: true}, output)
		break
	}
	<-ended
}

func TestAnEmptyNameDoesNotMeanEverySandbox(t *testing.T) {
	s := serve(t, succeed)
	require.ErrorIs(t, errorOf(s.Activity(t.Context(), "", ActivityOptions{})), ErrNoSandbox)
	require.ErrorIs(t, errorOf(s.AuditSummary(t.Context(), "")), ErrNoSandbox)
	require.ErrorIs(t, lastError(s.Audit(t.Context(), "", AuditOptions{})), ErrNoSandbox)
	require.Empty(t, s.received())
}

// fill gives every exported field a value of its own.
func fill(value reflect.Value, next *int) {
	*next++
	switch value.Interface().(type) {
	case time.Time:
		value.Set(reflect.ValueOf(time.Unix(int64(*next), 0).UTC()))
		return
	case netip.Addr:
		value.Set(reflect.ValueOf(netip.AddrFrom4([4]byte{192, 0, 2, byte(*next)})))
		return
	case netip.AddrPort:
		value.Set(reflect.ValueOf(netip.AddrPortFrom(netip.IPv6Loopback(), uint16(*next))))
		return
	}
	switch {
	case value.Kind() == reflect.Struct:
		for field, inner := range value.Fields() {
			if field.IsExported() && field.Name != "Cgroup" { // which no stored record has
				fill(inner, next)
			}
		}
	case value.Kind() == reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		fill(value.Elem(), next)
	case value.Kind() == reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		fill(value.Index(0), next)
	case value.Kind() == reflect.Bool:
		value.SetBool(true)
	case value.Kind() == reflect.String:
		value.SetString(fmt.Sprint("\u202e", *next))
	case value.CanInt():
		value.SetInt(int64(*next))
	default:
		value.SetUint(uint64(*next))
	}
}

func requireSameJSON[Wire, T any](t *testing.T, convert func(Wire) T) {
	var wire Wire
	fill(reflect.ValueOf(&wire).Elem(), new(0))
	want, err := json.Marshal(wire)
	require.NoError(t, err)
	got, err := json.Marshal(convert(wire))
	require.NoError(t, err)
	require.Equal(t, string(want), string(got), "%T lacks a field of %T", convert(wire), wire)
	var decoded T
	require.NoError(t, json.Unmarshal(want, &decoded))
	require.Equal(t, convert(wire), decoded)
}

func TestOurTypesHaveEveryFieldAndTheJSONOfTheProtocols(t *testing.T) {
	requireSameJSON[audit.Record](t, newRecord)
	requireSameJSON(t, newAuditLog)
	requireSameJSON(t, newSandbox)
	requireSameJSON(t, newVolume)
	requireSameJSON(t, func(s api.SecretInfo) Secret { return Secret(s) })
}
