package client

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/policy"
	"sbxd/internal/sandbox/record"
)

// ProjectSandbox returns the name of the sandbox that [Client.Open] made for the project dir. An empty dir is the current
// one. If there is none, it fails with [ErrNoSandbox].
func (c *Client) ProjectSandbox(ctx context.Context, dir string) (string, error) {
	where, err := c.findPlace(dir)
	if err != nil {
		return "", withKind(ErrNoSandbox, err)
	}
	found, err := c.find(ctx, api.Find{Project: api.Bytes(where.project)})
	if err != nil {
		return "", err
	}
	return found.Sandbox.Name, nil
}

// storedFlags returns those of an earlier call that count for this one.
func (o *OpenOptions) storedFlags(stored *api.Record) (f openFlags) {
	if stored != nil && !o.Reset {
		f, _ = readOpenFlags(stored.Run.Store.Flags) // mergeFlags reports a failure
	}
	return f
}

// String lists the flags for people. It has the values that are short and cannot be secret.
func (f openFlags) String() string {
	values := map[string][]string{
		"allow": f.Allow, "deny": f.Deny, "hide": f.Hide, "kit": api.Convert[string](f.Kits), "use-secret": f.UseSecrets,
		"policy": api.Convert[string](f.Files), "allow-file": api.Convert[string](f.AllowFiles),
		"env": convertAll(f.Env, variableName), "mount": convertAll(f.Mounts, func(m api.Mount) string { return string(m.Source) }),
		"workdir": {string(f.WorkDir)}, "timeout": {f.Timeout.String()}, "workspace": {string(f.Workspace)}, "user": {f.User},
		"isolation": {string(f.Isolation)},
	}
	const few = 3
	var flags []string
	for field, value := range reflect.ValueOf(f).Fields() {
		name := flagName(field)
		if name == "explicit" {
			continue
		}
		switch list := values[name]; {
		case value.IsZero() && slices.Contains(f.Explicit, Setting(name)):
			flags = append(flags, "--"+name+" (off)")
		case value.IsZero():
		case len(list) > few:
			flags = append(flags, fmt.Sprintf("--%s (%d times)", name, len(list)))
		default:
			flags = append(flags, strings.TrimSpace("--"+name+" "+strings.Join(list, " --"+name+" ")))
		}
	}
	return audit.Printable(strings.Join(flags, " "))
}

// without leaves out the flags to which later ones give another value. A list stays, since later ones add to it.
func (f openFlags) without(later openFlags) openFlags {
	changed := f.differences(f.with(later))
	for field, value := range reflect.ValueOf(&f).Elem().Fields() {
		name := flagName(field)
		if value.Kind() != reflect.Slice && slices.Contains(changed, "--"+name) {
			value.SetZero()
			f.Explicit = slices.DeleteFunc(slices.Clone(f.Explicit), func(s Setting) bool { return s == Setting(name) })
		}
	}
	return f
}

// noticeLostVM warns if a reset takes a sandbox's VM away, and nothing has asked for a container.
func (o *OpenOptions) noticeLostVM(stored *api.Record, run *api.Run) {
	if o.Reset && o.Isolation == "" && stored != nil && stored.Run.Isolation == policy.VM && run.Isolation != policy.VM {
		o.Hooks.notice("--reset forgets --isolation vm, so this sandbox becomes a container unless the administrator " +
			"requires VMs; to get the VM back, stop it and use `sbxd open --isolation vm`")
	}
}

// announce says which stored flags a start uses.
func (f openFlags) announce(hooks Hooks) {
	if flags := f.String(); flags != "" {
		hooks.notice("using the stored flags " + flags + f.resetHint())
	}
}

// explain adds the stored flags to the error of a start, since one of them may be its cause.
func (f openFlags) explain(err error) error {
	hint := f.resetHint()
	if err == nil || hint == "" || errors.Is(err, context.Canceled) {
		return err
	}
	return fmt.Errorf("%w\nthe sandbox has stored %s%s", err, f, hint)
}

// resetHint is empty if a reset would forget none of the flags.
func (f openFlags) resetHint() string {
	const hint = "; `sbxd open --reset` forgets them"
	switch kept := f.fixed().differences(openFlags{}); {
	case len(f.differences(f.fixed())) == 0:
		return ""
	case len(kept) > 0:
		return hint + ", except " + strings.Join(kept, ", ")
	}
	return hint
}

// checkChange refuses a request that the sandbox can never take. If a policy file is the cause, it names the files.
func (c *Client) checkChange(found *api.Found, where place, wanted *api.Run) error {
	name, stored := found.Sandbox.Name, &found.Record.Run
	refusal := record.CheckChange(name, stored, wanted)
	if refusal == nil {
		return nil
	}
	withoutFlags, err := c.openRequest(&OpenOptions{}, where, found.Record)
	if err != nil || record.CheckChange(name, stored, withoutFlags) == nil {
		return refusal
	}
	files := slices.Compact(slices.Sorted(slices.Values(api.Convert[string](slices.Concat(stored.Policies, wanted.Policies)))))
	return fmt.Errorf("%w\nthe change is under \"run\" in %s; to go on with this sandbox, undo it there, "+
		"and run `sbxd trust` if that is the project's file", refusal, audit.Printable(strings.Join(files, " or ")))
}

// refuseWhileRunning explains why a running sandbox cannot take some flags. It advises a stop only if that would help.
func (c *Client) refuseWhileRunning(o OpenOptions, where place, found *api.Found, flags []string) error {
	o.Hooks = Hooks{}
	if !slices.Contains(flags, "--user") { // it is for one command
		o.User = ""
	}
	wanted, err := c.openRequest(&o, where, found.Record)
	if err == nil {
		err = c.checkChange(found, where, wanted)
	}
	if err != nil {
		return err
	}
	return withKind(ErrRunning, fmt.Errorf("the sandbox %s is running, and a change of %s takes a new start; "+
		"end its session, or use `sbxd stop %[1]s`, and open it again", found.Sandbox.Name, strings.Join(flags, ", ")))
}

// noticeBeside tells a person, or whoever starts the session's program again, that this is not the session.
func (o *OpenOptions) noticeBeside(found *api.Found) {
	session := api.Convert[string](found.Sandbox.Command)
	switch {
	case len(session) > 0 && len(o.Args) > 0 && filepath.Base(session[0]) == filepath.Base(o.Args[0]):
		o.Hooks.notice(fmt.Sprintf("%s is running in %s already, so this is a second one beside it; "+
			"`sbxd open` alone attaches to the first", audit.Printable(filepath.Base(session[0])), found.Sandbox.Name))
	case o.Terminal != nil:
		o.Hooks.notice(found.Sandbox.Name + " has a session already, so this runs beside it, and ends when that does")
	}
}

// adviseAfter explains an exit status that a stored flag caused, or a sandbox's name in the place of the command.
func (c *Client) adviseAfter(ctx context.Context, o *OpenOptions, where place, result OpenResult) {
	const exitNotFound = 127
	switch {
	case result.ExitCode == ExitTimeout && result.Stopped && o.Timeout == 0:
		found, err := c.find(ctx, api.Find{Project: api.Bytes(where.project)})
		if err != nil {
			return
		}
		if timeout := o.storedFlags(found.Record).Timeout; timeout > 0 {
			o.Hooks.notice(fmt.Sprintf("--timeout %s is stored from an earlier `sbxd open`; `sbxd open --timeout 0` ends that", timeout))
		}
	case result.ExitCode == exitNotFound && len(o.Args) > 0:
		found, err := c.find(ctx, api.Find{Target: api.Target{Sandbox: o.Args[0]}})
		if err == nil {
			o.Hooks.notice(fmt.Sprintf("`sbxd open` takes a command, not a name, and opens the sandbox of the project that you are in; "+
				"by name, use `sbxd start %[1]s` and `sbxd attach %[1]s`", found.Sandbox.Name))
		}
	}
}
