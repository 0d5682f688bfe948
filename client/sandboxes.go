package client

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/policy"
)

// Sandbox describes a sandbox. Its JSON is that of `sbxd ls --json`.
//
// Requests name a sandbox by its Name. Root also sees other users' sandboxes, and names them UID/NAME.
type Sandbox struct {
	Name, ID string
	UID      int
	User     string
	State    State
	// ExitCode is nil until the command has ended, and if its supervisor died.
	ExitCode *int
	Created  time.Time
	Project  string
	Command  []string
	Ports    []Port
	// Engine is empty unless this is another engine's container. Policy is then its stored policy, if it has one.
	Engine, Policy string
}

// State says where a sandbox is in its life.
type State string

// The states.
const (
	StateStarting State = "starting"
	StateRunning  State = "running"
	StateExited   State = "exited"
)

func newSandbox(s api.SandboxInfo) Sandbox {
	return Sandbox{
		Name: s.Name, ID: s.ID, UID: s.UID, User: s.User, State: State(s.State), ExitCode: s.Exit, Created: s.Created,
		Project: string(s.Project), Engine: s.Engine, Policy: s.Policy,
		Command: api.Convert[string](s.Command),
		Ports:   convertAll(s.Ports, func(p api.Port) Port { return Port{Host: p.Host, Port: p.Port} }),
	}
}

// MarshalJSON implements [json.Marshaler].
func (s Sandbox) MarshalJSON() ([]byte, error) {
	return json.Marshal(api.SandboxInfo{
		Name: s.Name, ID: s.ID, UID: s.UID, User: s.User, State: api.State(s.State), Exit: s.ExitCode, Created: s.Created,
		Project: api.Bytes(s.Project), Engine: s.Engine, Policy: s.Policy,
		Command: api.Convert[api.Bytes](s.Command),
		Ports:   convertAll(s.Ports, Port.wire),
	})
}

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Sandbox) UnmarshalJSON(data []byte) error { return unmarshalVia(data, s, newSandbox) }

// unmarshalVia decodes a type whose JSON is defined by a type of the protocol.
func unmarshalVia[Wire, T any](data []byte, into *T, convert func(Wire) T) error {
	var wire Wire
	if err := json.Unmarshal(data, &wire); err != nil {
		return err
	}
	*into = convert(wire)
	return nil
}

// List returns the user's sandboxes, running and stopped.
func (c *Client) List(ctx context.Context) ([]Sandbox, error) {
	return collect(ctx, c, api.Request{List: &struct{}{}}, func(event api.Event) []Sandbox {
		return convertAll(event.Sandboxes, newSandbox)
	})
}

// Rules are added to a running sandbox. They are written as in [PolicyOptions].
type Rules struct {
	// Allow takes effect from the next connection.
	Allow []string
	// Deny also cuts open connections.
	Deny []string
}

// AddRules changes what a running sandbox may reach.
func (c *Client) AddRules(ctx context.Context, sandbox string, rules Rules) error {
	return c.addRules(ctx, sandbox, rules, false, Hooks{})
}

// addRules takes saved as api.Change does.
func (c *Client) addRules(ctx context.Context, sandbox string, rules Rules, saved bool, hooks Hooks) error {
	var parsed policy.File
	err := errors.Join(parsed.Add(policy.Allow, rules.Allow...), parsed.Add(policy.Deny, rules.Deny...))
	if err != nil {
		return err
	}
	change := &api.Change{Sandbox: sandbox, Allow: policy.Texts(parsed.Allow), Deny: policy.Texts(parsed.Deny), Saved: saved}
	return c.exchange(ctx, api.Request{Change: change}, func(_ *api.Conn, event api.Event) error {
		if event.Notice != "" {
			hooks.notice(event.Notice)
		}
		return nil
	})
}

// LogsOptions say how much [Client.Logs] yields.
type LogsOptions struct {
	_ extensible
	// Follow goes on until the sandbox ends.
	Follow bool
}

// Output is a piece of what a detached sandbox wrote. It need not be a whole line.
type Output struct {
	Data []byte
	// Stderr reports whether it went to standard error, as sbxd's own notices do.
	Stderr bool
	// Terminal reports whether it went to a terminal. It may then hold queries, and change modes.
	Terminal bool
}

// Logs yields the output of a detached sandbox from its start. An error ends the sequence.
func (c *Client) Logs(ctx context.Context, sandbox string, options LogsOptions) iter.Seq2[Output, error] {
	request := api.Request{Logs: &api.Logs{Target: api.Target{Sandbox: sandbox}, Follow: options.Follow}}
	return stream(ctx, c, request, func(event api.Event) []Output {
		return convertOptional(event.Output, func(o api.Output) Output {
			return Output{Data: []byte(o.Data), Stderr: o.Stream == api.Stderr, Terminal: o.Stream == api.PTY}
		})
	})
}

// Stop ends a sandbox's command with SIGTERM, and SIGKILL two seconds later. It returns once the sandbox has ended,
// and succeeds if it had already.
func (c *Client) Stop(ctx context.Context, sandbox string) error {
	return c.do(ctx, api.Request{Stop: &api.Target{Sandbox: sandbox}})
}

// RemoveOptions say what [Client.Remove] may destroy.
type RemoveOptions struct {
	_ extensible
	// Force removes a sandbox even if it is running, or has changes that were not taken out. Those are lost.
	Force bool
}

// Remove removes a stopped sandbox, and leaves its audit log. It fails with [ErrRunning] or [ErrUnsavedChanges] rather
// than lose work.
func (c *Client) Remove(ctx context.Context, sandbox string, options RemoveOptions) error {
	return c.do(ctx, api.Request{Delete: &api.Delete{Target: api.Target{Sandbox: sandbox}, Force: options.Force}})
}
