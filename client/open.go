package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"sbxd/internal/api"
	"sbxd/internal/sandbox/record"
)

// OpenResult says what [Client.Open] did.
type OpenResult struct {
	Result
	// Stopped reports that the session's command has ended, and the sandbox with it. Otherwise, the sandbox goes on.
	Stopped bool
	// HasCopy reports that the sandbox works on a copy of the project, from which [Client.Apply] takes the changes.
	HasCopy bool
}

// Open joins the project's own sandbox, of which a user has one for each project. It creates the sandbox, or starts it
// again, if need be. When the session's command ends, the sandbox stops, and stays until [Client.Remove].
//
// With a Terminal, the session goes on if ctx ends or this program does. Without one, the command gets pipes, and ends
// with this call as that of [Client.Run] does. With Detach, Open returns once the sandbox runs.
//
// If the session runs already, Open attaches to it, but runs any other command beside it as [Client.Exec] does. Of the
// options, only rules and ports can then change.
func (c *Client) Open(ctx context.Context, options OpenOptions) (OpenResult, error) {
	if err := options.check(); err != nil {
		return OpenResult{}, err
	}
	where, err := c.findPlace(options.Dir)
	if err != nil {
		return OpenResult{}, err
	}
	result, err := untilSettled(ctx, func() (OpenResult, error) { return c.openOnce(ctx, &options, where) })
	c.adviseAfter(ctx, &options, where, result)
	return result, err
}

func (o *OpenOptions) check() error {
	switch {
	case o.PatchFile+o.Branch != "":
		return errors.New("`sbxd open` keeps the work in its sandbox, so it has no --patch or --branch; " +
			"take it out with `sbxd diff NAME` or `sbxd branch NAME`")
	case o.AuditFile+o.LearnFile+o.ResultFile != "" || o.OnRecord != nil:
		return errors.New("a session outlasts `sbxd open`, so nothing is there to write --audit, --result or --learn; " +
			"use `sbxd audit NAME --json`, `sbxd wait NAME` or `sbxd run --learn`")
	}
	_, err := parseDetachKeys(o.DetachKeys)
	return err
}

func (c *Client) findPlace(chosen string) (place, error) {
	project, err := findProject(c.who, chosen)
	if err != nil {
		return place{}, err
	}
	if project == "" {
		return place{}, errors.New("this is / or a home directory, which holds more than a project; " +
			"use `sbxd open` in a project, or name one with --dir")
	}
	if chosen == "" {
		err = c.who.Do(func() error { project = c.user().Top(project); return nil })
	}
	if current, _ := syscall.Getwd(); strings.HasPrefix(current, project+"/") { // without one, it starts at the top
		return place{project, current}, err
	}
	return place{project: project}, err
}

func (c *Client) openOnce(ctx context.Context, o *OpenOptions, where place) (OpenResult, error) {
	found, err := c.find(ctx, api.Find{Project: api.Bytes(where.project)})
	switch {
	case errors.Is(err, ErrNoSandbox):
		return c.beginSession(ctx, o, where, &api.Found{})
	case errors.Is(err, ErrNotRunning):
		return OpenResult{}, errOvertaken
	case err != nil:
		return OpenResult{}, err
	case o.Name != "" && o.Name != found.Sandbox.Name:
		return OpenResult{}, fmt.Errorf("this project's sandbox is called %s, and keeps that name; "+
			"leave out --name, or use `sbxd run -d -t --name %s` for a second sandbox", found.Sandbox.Name, o.Name)
	case found.Sandbox.State == api.Exited:
		return c.beginSession(ctx, o, where, found)
	case found.Sandbox.State == api.Running:
		return c.joinSession(ctx, o, where, found)
	}
	if o.Hooks.Progress != nil {
		o.Hooks.Progress("waiting for " + found.Sandbox.Name + " to start")
	}
	return OpenResult{}, errOvertaken
}

// beginSession starts the sandbox that was found, or a new one if that has no record.
func (c *Client) beginSession(ctx context.Context, o *OpenOptions, where place, found *api.Found) (OpenResult, error) {
	run, err := c.openRequest(o, where, found.Record)
	if err == nil && found.Record != nil {
		err = c.checkChange(found, where, run)
	}
	if err != nil {
		return OpenResult{}, err
	}
	stored := o.storedFlags(found.Record)
	given, _ := newOpenFlags(c.who, where.project, &o.RunOptions) // openRequest has reported a failure
	stored.without(given).announce(o.Hooks)
	o.noticeLostVM(found.Record, run)
	if o.Detach && o.NoTerminal {
		run.Detach = true
	} else if o.Detach || o.Terminal != nil {
		holdTerminal(run, o.Terminal)
	} else {
		run.NoPatch = true
	}
	request := api.Request{Run: run}
	if found.Record != nil {
		request = api.Request{Start: &api.Start{
			Target: api.Target{Sandbox: found.Sandbox.Name}, ID: found.Sandbox.ID, Run: *run, Reset: o.Reset,
			Allow: o.Policy.Allow, Deny: o.Policy.Deny,
		}}
		run = &request.Start.Run
	}
	s := &session{command: o.Command}
	err = s.followRun(ctx, c, request, run)
	result := OpenResult{Result: s.result, Stopped: s.exited && !run.Detach, HasCopy: run.Workspace == api.CopyOnWrite}
	switch {
	case errors.Is(err, ErrRunning) || errors.Is(err, ErrNoSandbox):
		return OpenResult{}, errOvertaken
	case err != nil && s.result.Sandbox == "":
		err = stored.explain(err)
	case err == nil && run.Detach && !o.Detach:
		return c.attachSession(ctx, o, result, true)
	case result.Stopped:
		c.wakeService(ctx)
	}
	return result, err
}

func (c *Client) attachSession(ctx context.Context, o *OpenOptions, result OpenResult, justStarted bool) (OpenResult, error) {
	options := AttachOptions{Command: o.Command, DetachKeys: o.DetachKeys, JustStarted: justStarted}
	attached, err := c.Attach(ctx, result.Sandbox, options)
	result.ExitCode, result.Detached, result.Stopped = attached.ExitCode, attached.Detached, err == nil && !attached.Detached
	return result, err
}

// joinSession is for a sandbox that runs.
func (c *Client) joinSession(ctx context.Context, o *OpenOptions, where place, found *api.Found) (OpenResult, error) {
	name := found.Sandbox.Name
	result := OpenResult{
		Result: Result{Sandbox: name, SandboxID: found.Sandbox.ID}, HasCopy: found.Record.Run.Workspace == api.CopyOnWrite,
	}
	isSession := len(o.Args) == 0 || slices.Equal(o.Args, api.Convert[string](found.Sandbox.Command))
	if o.Detach && !isSession {
		return OpenResult{}, withKind(ErrRunning, fmt.Errorf("the sandbox %s is running another command; "+
			"leave out -d to run this one beside it, or end that with `sbxd stop %[1]s`", name))
	}
	attaches := isSession && found.Record.Terminal && (o.Terminal != nil || len(o.Args) == 0)
	err := c.changeRunning(ctx, o, where, found, !attaches && !o.Detach)
	switch {
	case err != nil || o.Detach:
	case attaches:
		return c.attachSession(ctx, o, result, false)
	default:
		o.noticeBeside(found)
		exec := ExecOptions{Command: o.Command, WorkDir: cmp.Or(o.WorkDir, where.workDir, where.project), User: o.User, Timeout: o.Timeout}
		result.Result, err = c.Exec(ctx, name, exec)
	}
	if errors.Is(err, ErrNotRunning) {
		return OpenResult{}, errOvertaken
	}
	return result, err
}

// changeRunning applies the flags that a running sandbox can take, unless there is one that it cannot.
func (c *Client) changeRunning(ctx context.Context, o *OpenOptions, where place, found *api.Found, forExec bool) error {
	name := found.Sandbox.Name
	earlier, flags, err := c.mergeFlags(o, where, found.Record)
	if err != nil {
		return err
	}
	flags = flags.keepingValuesOf(func(variable api.Bytes) bool {
		return slices.Contains(earlier.Env, variable) || !isOurs(string(variable))
	})
	possible := []string{"--allow", "--deny", "--publish"}
	if forExec { // these are then for that command alone
		possible = append(possible, "--env", "--workdir", "--user", "--timeout")
	}
	refused := slices.DeleteFunc(earlier.differences(flags), func(flag string) bool { return slices.Contains(possible, flag) })
	if o.Reset {
		refused = []string{"--reset"}
	}
	if len(refused) > 0 {
		return c.refuseWhileRunning(*o, where, found, refused)
	}
	if len(o.Policy.Allow)+len(o.Policy.Deny) > 0 {
		if err := c.AddRules(ctx, name, Rules{Allow: o.Policy.Allow, Deny: o.Policy.Deny}); err != nil {
			return err
		}
	}
	for _, port := range o.Ports {
		gotAny := port.Host.Port() == 0 && slices.Contains(found.Record.Run.Ports, port.wire())
		if gotAny || slices.Contains(found.Sandbox.Ports, port.wire()) {
			continue
		}
		published, err := c.Publish(ctx, name, port)
		if err != nil {
			return err
		}
		o.Hooks.notice(fmt.Sprintf("port %d is published at %s", published.Port, published.Host))
	}
	c.renewLogin(ctx, found, o.Hooks)
	c.noticeNewPolicy(o.Hooks, where, found)
	return nil
}

// noticeNewPolicy tells of policy files that have changed since a running sandbox started.
func (c *Client) noticeNewPolicy(hooks Hooks, where place, found *api.Found) {
	stored := found.Record
	now, err := c.openRequest(&OpenOptions{}, where, stored)
	if err == nil {
		err = c.checkChange(found, where, now)
	}
	if err != nil {
		hooks.notice(fmt.Sprintf("the sandbox runs as it was started, but could not be started now: %s", err))
		return
	}
	rules := func(run *api.Run) api.Run {
		sorted := func(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }
		allow, deny := record.Rules(run, stored.Added)
		return api.Run{
			Allow: sorted(allow), Deny: sorted(deny), Hide: run.Hide, Ports: run.Ports,
			Credentials: run.Credentials, Inspect: run.Inspect, Memory: run.Memory, CPUs: run.CPUs, PIDs: run.PIDs,
		}
	}
	if !sameJSON(rules(&stored.Run), rules(now)) {
		hooks.notice(fmt.Sprintf("the policy has changed since %s started, and applies after `sbxd stop %[1]s`; "+
			"`sbxd allow` and `sbxd deny` change a rule at once", found.Sandbox.Name))
	}
}
