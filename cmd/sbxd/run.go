package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"sbxd/internal/api"
	"sbxd/internal/attach"
	"sbxd/internal/caller"
	"sbxd/internal/install"
	"sbxd/internal/policy"
)

type runFlags struct {
	policyFlags
	shareFlags
	image                                           imageFlags
	env, ports                                      []string
	name, user, onDeny, memory, audit, patch, learn string
	cpus                                            float64
	pids                                            int64
	timeout                                         time.Duration
	quiet, noTTY, detach, keep                      bool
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
	f.policyFlags.register(flags)
	flags.StringVar(&f.onDeny, "on-deny", string(api.Explain), "`HOW` a refusal looks from inside: explain (a 403 that says why), refuse, or ask (wait a minute for you to allow it)")
	flags.StringVar(&f.learn, "learn", "", "allow every public name, and write those used to a policy `FILE`")
	f.shareFlags.register(flags)
	flags.StringVar(&f.patch, "patch", "", "write the patch to `FILE` (default: sandbox-diff-NAME-TIMESTAMP.patch in the project)")
	f.image.register(flags)
	flags.StringArrayVarP(&f.ports, "publish", "p", nil, "publish a port, `[ADDR:]HOSTPORT:PORT`, on 127.0.0.1 by default")
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set a variable, `KEY[=VALUE]`; with no value, pass yours")
	flags.StringVar(&f.user, "user", "", "with `root`, run as the sandbox's root")
	flags.StringVar(&f.memory, "memory", "", "limit memory to a `SIZE`, such as 2g")
	flags.Float64Var(&f.cpus, "cpus", 0, "limit CPU time to `N` cores, such as 1.5")
	flags.Int64Var(&f.pids, "pids", 4096, "limit processes and threads to `N`; 0 for no limit")
	flags.DurationVar(&f.timeout, "timeout", 0, "stop the command after a `TIME`, such as 30m")
	flags.StringVar(&f.name, "name", "", "the sandbox's `NAME` (default: a made-up one)")
	flags.BoolVarP(&f.detach, "detach", "d", false, "print the name, and leave it running; it stays until sbxd rm")
	flags.BoolVar(&f.keep, "keep", false, "keep the workspace until sbxd rm")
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
	run, project, err := f.request(who, args)
	if err != nil {
		return err
	}
	results, err := f.openResults(who, project, run)
	if err != nil {
		return err
	}
	defer results.close()
	session := attach.Session{Quiet: f.quiet, Record: results.record, Changes: results.saveChanges}
	status, err := follow(who, api.Request{Run: run}, &session)
	if session.Started != nil {
		err = errors.Join(err, results.finish())
		if paths, _ := install.FromEnv(); f.detach {
			fmt.Println(session.Started.Name)
		} else {
			api.Wake(paths)
		}
	}
	return cmp.Or(err, error(exitStatus(status)))
}

// follow sends a request that runs a command, and returns its exit status.
func follow(who caller.Caller, request api.Request, session *attach.Session) (int, error) {
	conn, first, err := call(who, request)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	return session.Follow(conn, first)
}

// request also returns the project's real path, which is empty if there is none.
func (f *runFlags) request(who caller.Caller, args []string) (*api.Run, string, error) {
	loaded, err := f.load(who)
	if err != nil {
		return nil, "", err
	}
	if len(args) == 0 {
		args = loaded.Command
	}
	run := &api.Run{
		Name: f.name, Args: api.Convert[api.Bytes](args), Path: api.Bytes(os.Getenv("PATH")), Root: f.user != "", Detach: f.detach, Keep: f.keep,
		Allow: policy.Texts(loaded.Allow), Deny: policy.Texts(loaded.Deny), OnDeny: api.OnDeny(f.onDeny), Inspect: f.inspect,
		Credentials: loaded.Credentials, Secrets: loaded.Secrets, HostEnv: hostEnv(&loaded.File), Provision: loaded.Provision,
		Dir: api.Bytes(loaded.Project), Policies: api.Convert[api.Bytes](loaded.Loaded), NotFound: adviseOnMissing(who, args),
		CPUs: f.cpus, PIDs: f.pids, TimeoutMS: f.timeout.Milliseconds(),
	}
	if f.timeout > 0 {
		run.TimeoutMS = max(run.TimeoutMS, 1)
	}
	if !f.noTTY && !f.detach {
		run.Terminal = attach.Terminal()
	}
	if run.Env, err = environment(f.env, loaded.Env, f.quiet); err != nil {
		return nil, "", err
	}
	err = cmp.Or(loaded.CheckConsent(f.useSecrets), f.parseValues(run), f.addShares(who, loaded, run), f.image.apply(who, run))
	return run, loaded.Project, cmp.Or(err, run.Check())
}

func (f *runFlags) parseValues(run *api.Run) (err error) {
	if !slices.Contains([]string{"", "root", "0"}, f.user) {
		return fmt.Errorf("--user takes only root, not %q; without it, the command runs as a user like you", f.user)
	}
	if f.memory != "" {
		if run.Memory, err = units.RAMInBytes(f.memory); err != nil {
			return fmt.Errorf("--memory is a size such as 512m or 2g, not %q", f.memory)
		}
	}
	return forEach(f.ports, func(text string) error {
		port, err := parsePort(text)
		run.Ports = append(run.Ports, port)
		return err
	})
}

func parsePort(text string) (api.Port, error) {
	spec := strings.TrimSuffix(text, "/tcp")
	i := strings.LastIndexByte(spec, ':')
	host, inside := spec[:max(i, 0)], spec[i+1:]
	if i < 0 {
		host = inside
	}
	if !strings.Contains(host, ":") || strings.HasPrefix(host, "localhost:") {
		host = "127.0.0.1:" + strings.TrimPrefix(host, "localhost:")
	}
	at, err1 := netip.ParseAddrPort(host)
	port, err2 := strconv.ParseUint(inside, 10, 16)
	if err1 != nil || err2 != nil {
		return api.Port{}, fmt.Errorf("-p takes TCP ports as [ADDR:]HOSTPORT:PORT, as in 8080:80, not %q", text)
	}
	return api.Port{Host: at, Port: uint16(port)}, nil
}

// environment returns the variables that pass unasked, unless a policy sets them, and then those of -e.
func environment(asked []string, fromPolicy map[string]string, quiet bool) ([]api.Bytes, error) {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		_, set := fromPolicy[name]
		return set || !slices.Contains([]string{"TERM", "COLORTERM", "LANG", "TZ"}, name) && !strings.HasPrefix(name, "LC_")
	})
	for _, variable := range asked {
		name, value, given := strings.Cut(variable, "=")
		if err := policy.CheckEnvName(name); err != nil {
			return nil, fmt.Errorf("-e: %w", err)
		}
		if !given {
			value, given = os.LookupEnv(name)
		}
		if given {
			env = append(env, name+"="+value)
		} else if !quiet {
			fmt.Fprintf(os.Stderr, "sbxd: %s is not set here, so it is not set inside (sudo passes it only with --preserve-env=%[1]s)\n", name)
		}
	}
	return api.Convert[api.Bytes](env), nil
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
