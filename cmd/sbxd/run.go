package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"sbxd/internal/api"
	"sbxd/internal/attach"
	"sbxd/internal/caller"
	"sbxd/internal/policy"
)

type runFlags struct {
	policyFlags
	env                                          []string
	name, user, workspace, onDeny, memory, audit string
	cpus                                         float64
	pids                                         int64
	timeout                                      time.Duration
	quiet, noTTY                                 bool
}

func runCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] [--] [COMMAND...]",
		Short: "Run a command in a new sandbox",
		Long: "Run a command, or else a shell, in a new sandbox. Nothing leaves it unless a rule allows it.\n\n" +
			"The exit status is the command's; 124 after --timeout; 125 if sbxd itself failed.",
		Example: "  sudo sbxd run --allow github.com -- git clone https://github.com/acme/api",
		RunE:    func(_ *cobra.Command, args []string) error { return f.run(args) },
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.SortFlags = false
	f.register(flags)
	flags.StringVar(&f.onDeny, "on-deny", string(api.Explain), "`HOW` a refusal looks from inside: explain (a 403 that says why) or refuse")
	flags.StringVar(&f.workspace, "workspace", "", "`HOW` the project is shared: cow, rw, ro or none (default: cow; in / or a home directory, none)")
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set a variable, `KEY[=VALUE]`; with no value, pass yours")
	flags.StringVar(&f.user, "user", "", "with `root`, run as the sandbox's root")
	flags.StringVar(&f.memory, "memory", "", "limit memory to a `SIZE`, such as 2g")
	flags.Float64Var(&f.cpus, "cpus", 0, "limit CPU time to `N` cores, such as 1.5")
	flags.Int64Var(&f.pids, "pids", 4096, "limit processes and threads to `N`; 0 for no limit")
	flags.DurationVar(&f.timeout, "timeout", 0, "stop the command after a `TIME`, such as 30m")
	flags.StringVar(&f.name, "name", "", "the sandbox's `NAME` (default: a made-up one)")
	flags.StringVar(&f.audit, "audit", "", "append the audit records to a `FILE`")
	flags.BoolVarP(&f.quiet, "quiet", "q", false, "print no notices")
	flags.BoolVar(&f.noTTY, "no-tty", false, "never give the command a terminal")
	return cmd
}

func (f *runFlags) run(args []string) error {
	who, err := caller.Current()
	if err != nil {
		return err
	}
	run, err := f.request(who, args)
	if err != nil {
		return err
	}
	session := attach.Session{Quiet: f.quiet}
	if f.audit != "" {
		err := who.Do(func() (err error) {
			session.Audit, err = os.OpenFile(f.audit, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
			return err
		})
		if err != nil {
			return fmt.Errorf("--audit: %w", err)
		}
		defer session.Audit.Close()
	}
	conn, first, err := call(who, api.Request{Run: run})
	if err != nil {
		return err
	}
	defer conn.Close()
	status, err := session.Follow(conn, first)
	if err != nil {
		return err
	}
	return exitStatus(status)
}

func (f *runFlags) request(who caller.Caller, args []string) (*api.Run, error) {
	loaded, err := f.load(who)
	if err != nil {
		return nil, err
	}
	if err := loaded.CheckConsent(f.useSecrets); err != nil {
		return nil, err
	}
	file := &loaded.File
	if len(args) == 0 {
		args = file.Command
	}
	run := &api.Run{
		Name: f.name, Args: api.Convert[api.Bytes](args), Path: api.Bytes(os.Getenv("PATH")), Root: f.user != "",
		Allow: policy.Texts(file.Allow), Deny: policy.Texts(file.Deny), OnDeny: api.OnDeny(f.onDeny), Records: f.audit != "",
		Inspect: f.inspect, Credentials: file.Credentials, Secrets: file.Secrets, HostEnv: hostEnv(file), Dir: api.Bytes(loaded.Project),
		CPUs: f.cpus, PIDs: f.pids, TimeoutMS: f.timeout.Milliseconds(),
	}
	if f.timeout > 0 {
		run.TimeoutMS = max(run.TimeoutMS, 1)
	}
	if !slices.Contains([]string{"", "root", "0"}, f.user) {
		return nil, fmt.Errorf("--user takes only root, not %q; without it, the command runs as a user like you", f.user)
	}
	if f.memory != "" {
		if run.Memory, err = units.RAMInBytes(f.memory); err != nil {
			return nil, fmt.Errorf("--memory is a size such as 512m or 2g, not %q", f.memory)
		}
	}
	if !f.noTTY {
		run.Terminal = attach.Terminal()
	}
	if run.Env, err = f.environment(file); err != nil {
		return nil, err
	}
	if run.Workspace, err = f.workspaceMode(loaded.Project); err != nil {
		return nil, err
	}
	return run, run.Check()
}

func (f *runFlags) environment(file *policy.File) ([]api.Bytes, error) {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return !slices.Contains([]string{"TERM", "COLORTERM", "LANG", "TZ"}, name) && !strings.HasPrefix(name, "LC_")
	})
	for _, name := range slices.Sorted(maps.Keys(file.Env)) {
		env = append(env, name+"="+file.Env[name])
	}
	for _, variable := range f.env {
		name, value, given := strings.Cut(variable, "=")
		if err := policy.CheckEnvName(name); err != nil {
			return nil, fmt.Errorf("-e: %w", err)
		}
		if !given {
			if value, given = os.LookupEnv(name); !given {
				f.notice("%s is not set here, so it is not set inside (sudo passes it only with --preserve-env=%[1]s)", name)
				continue
			}
		}
		env = append(env, name+"="+value)
	}
	return api.Convert[api.Bytes](env), nil
}

func (f *runFlags) notice(format, arg string) {
	if !f.quiet {
		fmt.Fprintf(os.Stderr, "sbxd: "+format+"\n", arg)
	}
}

// workspaceMode says how to share the project, which is empty if there is none.
func (f *runFlags) workspaceMode(project string) (api.WorkspaceMode, error) {
	mode := api.WorkspaceMode(f.workspace)
	switch {
	case project != "":
		return cmp.Or(mode, api.CopyOnWrite), nil
	case mode != "" && mode != api.NoWorkspace:
		return "", errors.New("this is / or a home directory, which holds more than a project; to share it all the same, name it with --dir")
	}
	return api.NoWorkspace, nil
}

// hostEnv returns those of the caller's variables that a source of keys may need.
func hostEnv(file *policy.File) []api.Bytes {
	var names []string
	for _, c := range file.Credentials {
		names = append(names, c.Env...)
	}
	for _, secret := range file.Secrets {
		for _, part := range secret.Parts() {
			if part.Command != nil {
				return api.Convert[api.Bytes](os.Environ())
			}
			names = append(names, part.Env)
		}
	}
	return api.Convert[api.Bytes](slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return !slices.Contains(names, name)
	}))
}
