package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/files/outfile"
	"sbxd/internal/policy"
)

// StartOptions say how a stopped sandbox is started again.
type StartOptions struct {
	// Args is a command for this start alone. The default is the sandbox's own.
	Args []string
	// Hooks get the notices and the progress of the start.
	Hooks Hooks
}

// Start runs a stopped sandbox again, with its files, home, packages and rules, and returns once the command has started.
// The sandbox is then as one of a detached [Client.Run]. If it cannot start, it stays as it was.
//
// No key is stored with a sandbox, so keys and the variables that were passed by name are read afresh. A project's own
// sandbox also reads its policy files afresh, as [Client.Open] does.
//
// If the sandbox runs already, Start only calls [Client.RenewSSHAgent], or with Args fails with [ErrRunning].
func (c *Client) Start(ctx context.Context, sandbox string, options StartOptions) (Result, error) {
	return untilSettled(ctx, func() (Result, error) { return c.startOnce(ctx, sandbox, options) })
}

func (c *Client) startOnce(ctx context.Context, sandbox string, options StartOptions) (Result, error) {
	found, err := c.find(ctx, api.Find{Target: api.Target{Sandbox: sandbox}})
	if err != nil {
		return Result{}, err
	}
	name := found.Sandbox.Name
	switch state := found.Sandbox.State; {
	case state == api.Starting:
		return Result{}, errOvertaken
	case state == api.Running && len(options.Args) > 0:
		return Result{}, withKind(ErrRunning, fmt.Errorf(
			"the sandbox %s is running already; run the command beside its session with `sbxd exec %[1]s`", name))
	case state == api.Running:
		options.Hooks.notice(name + " is running already")
		c.renewLogin(ctx, found, options.Hooks)
		return Result{Sandbox: name, SandboxID: found.Sandbox.ID}, nil
	}
	run, err := c.restore(found, options.Hooks)
	if err != nil {
		return Result{}, err
	}
	stored := new(OpenOptions).storedFlags(found.Record)
	stored.announce(options.Hooks)
	run.Detach = true
	if found.Record.Terminal || run.Store.Project != "" {
		holdTerminal(run, nil)
	}
	start := &api.Start{
		Target: api.Target{Sandbox: name}, ID: found.Sandbox.ID, Run: *run, Args: api.Convert[api.Bytes](options.Args),
	}
	if len(options.Args) > 0 {
		start.Run.NotFound = adviseOnMissing(c.who, options.Args, string(run.Dir), run.Tools != nil)
	}
	s := &session{command: Command{Hooks: options.Hooks}}
	err = s.followRun(ctx, c, api.Request{Start: start}, &start.Run)
	if errors.Is(err, ErrRunning) {
		return Result{}, errOvertaken
	}
	return s.result, stored.explain(err)
}

// holdTerminal asks for a detached session with a terminal. Without one of ours, it has the usual size.
func holdTerminal(run *api.Run, ours *Terminal) {
	run.Detach, run.Terminal = true, cmp.Or(ours.wire(), &api.Terminal{})
	completeTerminal(&RunOptions{Detach: true, NoTerminal: true}, run)
}

// errOvertaken says that the sandbox is changing its state, and that nothing of this call has run yet.
var errOvertaken = errors.New("the sandbox is starting or ending")

// untilSettled repeats an attempt for as long as another client's start, or the sandbox's end, overtakes it.
func untilSettled[T any](ctx context.Context, attempt func() (T, error)) (T, error) {
	for {
		result, err := attempt()
		if !errors.Is(err, errOvertaken) {
			return result, err
		}
		select {
		case <-ctx.Done():
			return result, ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// renewLogin gives a running sandbox the ssh agent of this login, if it has that of an earlier one.
func (c *Client) renewLogin(ctx context.Context, found *api.Found, hooks Hooks) {
	if !found.Record.Run.SSHAgent {
		return
	}
	if err := c.RenewSSHAgent(ctx, found.Sandbox.Name); err != nil {
		hooks.notice(err.Error())
	}
}

func (c *Client) find(ctx context.Context, request api.Find) (found *api.Found, err error) {
	err = c.exchange(ctx, api.Request{Find: &request}, func(_ *api.Conn, event api.Event) error {
		if event.Found != nil {
			found = event.Found
		}
		return nil
	})
	switch {
	case err != nil:
		return nil, err
	case found == nil:
		return nil, errors.New("the service did not describe the sandbox; restart it after an upgrade")
	case found.Record != nil && found.Record.Protocol > api.Version:
		return nil, fmt.Errorf("the sandbox %s was last started by a newer sbxd; upgrade this one", found.Sandbox.Name)
	}
	return found, nil
}

// restore returns a stopped sandbox's request, with what only this client can add to it.
func (c *Client) restore(found *api.Found, hooks Hooks) (*api.Run, error) {
	run := new(found.Record.Run)
	if run.Store.Project != "" {
		options := &OpenOptions{RunOptions: RunOptions{Command: Command{Args: api.Convert[string](run.Args), Hooks: hooks}}}
		where := place{string(run.Store.Project), string(run.WorkDir)}
		wanted, err := c.openRequest(options, where, found.Record)
		if err != nil {
			return nil, err
		}
		return wanted, c.checkChange(found, where, wanted)
	}
	if found.Guessed {
		hooks.notice(fmt.Sprintf("%s has no record of its flags, as a sandbox of an older sbxd has not. It starts with its files, "+
			"on the host's system, and without rules, keys, kits or mounts; `sbxd allow %[1]s RULE` adds a rule", found.Sandbox.Name))
		run.Path, run.Git, run.PIDs = api.Bytes(os.Getenv("PATH")), gitConfigPaths(c.who.Home), DefaultPIDs
	}
	for _, m := range run.Mounts { // a patch may have put a symlink on the way to it since
		if err := outfile.CheckPath(string(run.Dir), string(m.Source)); err != nil {
			return nil, err
		}
	}
	comesUnasked := func(name string) bool { return passesByDefault(name) || name == "TERMINFO" }
	command := Command{Env: slices.DeleteFunc(slices.Clone(run.Store.PassedEnv), comesUnasked), Hooks: hooks}
	passed, err := command.environment(run.Provision.Env)
	if err != nil {
		return nil, err
	}
	run.Env = append(passed, run.Env...)
	run.HostEnv = hostEnv(&policy.File{Credentials: run.Credentials, Secrets: run.Secrets})
	if run.Image != nil {
		run.Image.Env = api.Convert[api.Bytes](os.Environ())
	}
	if run.SSHAgent {
		run.SSHAuthSock = sshAuthSock()
	}
	return run, nil
}

// fixedEnv names the variables whose values may be stored.
func fixedEnv(env []string) (names []string) {
	for _, variable := range env {
		name, _, hasValue := strings.Cut(variable, "=")
		names = slices.DeleteFunc(names, func(earlier string) bool { return earlier == name })
		if hasValue && !isOurs(variable) {
			names = append(names, name)
		}
	}
	return names
}

// isOurs reports whether KEY=VALUE is in this program's environment. It may then be a key, as in -e "KEY=$KEY".
func isOurs(variable string) bool {
	name, value, _ := strings.Cut(variable, "=")
	ours, isSet := os.LookupEnv(name)
	return isSet && ours == value
}
