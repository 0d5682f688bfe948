package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sbxd/client"
	"sbxd/internal/cli/attach"
	"sbxd/internal/policy"
)

// runFlags has the flags that are options as they stand, and those that must be parsed first.
type runFlags struct {
	options client.RunOptions
	attach  attach.Options
	shares  shareFlags
	image   imageFlags
	ports   []string
	memory  string
}

func runCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] [--] [COMMAND...]",
		Short: "Run a command in a new sandbox",
		Long: "Run a command, or else a shell, in a new sandbox. Nothing leaves it unless a rule allows it.\n\n" +
			"The exit status is the command's; 124 after --timeout; 125 if sbxd itself failed.",
		Example: "  sudo sbxd run --allow github.com -- git clone https://github.com/acme/api",
		RunE:    withClient(f.run),
	}
	f.register(cmd.Flags())
	return cmd
}

// register adds the flags that `run` and `open` share.
func (f *runFlags) register(flags *pflag.FlagSet) {
	o := &f.options
	flags.SetInterspersed(false)
	flags.SortFlags = false
	registerPolicyFlags(flags, &o.Policy, &o.Dir)
	flags.StringVar((*string)(&o.OnDeny), "on-deny", string(client.OnDenyExplain),
		"`HOW` a refusal looks from inside: explain (a 403 that says why), refuse, or ask (wait a minute for you to allow it)")
	flags.StringVar(&o.LearnFile, "learn", "", "allow every public name, and write those used to a policy `FILE`")
	f.shares.register(flags, o)
	flags.BoolVar(&o.SSHAgent, "ssh-agent", false, "let the sandbox sign with the keys of your ssh agent")
	flags.StringVar(&o.PatchFile, "patch", "",
		"write the patch to `FILE` (default: sandbox-diff-NAME-TIMESTAMP.patch in the project)")
	flags.StringVar(&o.Branch, "branch", "", "put the work on a git `BRANCH`, in place of a patch")
	f.image.register(flags)
	flags.StringArrayVarP(&f.ports, "publish", "p", nil, "publish a port, `[ADDR:]HOSTPORT:PORT`, on 127.0.0.1 by default")
	flags.StringArrayVarP(&o.Env, "env", "e", nil, "set a variable, `KEY[=VALUE]`; with no value, pass yours")
	flags.StringVarP(&o.WorkDir, "workdir", "w", "", "start the command in `DIR`; a relative one is from your directory")
	flags.BoolVar(&o.NoCache, "no-cache", false, "do without the downloads that kits cache for the project")
	flags.StringVar(&o.User, "user", "", "with `root`, run as the sandbox's root")
	flags.StringVar((*string)(&o.Isolation), "isolation", "", "the `KIND` of sandbox: container (the default), or vm for a kernel of its own")
	flags.BoolVar(&o.Docker, "docker", false, "give the sandbox a Docker engine of its own; without a VM, it implies --nested")
	flags.BoolVar(&o.Nested, "nested", false, "allow user namespaces inside, for bubblewrap and Chromium; it exposes more of the kernel")
	flags.StringVar(&f.memory, "memory", "", "limit memory to a `SIZE`, such as 2g")
	flags.Float64Var(&o.CPUs, "cpus", 0, "limit CPU time to `N` cores, such as 1.5")
	o.PIDs = flags.Int64("pids", client.DefaultPIDs, "limit processes and threads to `N`; 0 for no limit")
	flags.DurationVar(&o.Timeout, "timeout", 0, "stop the command after a `TIME`, such as 30m")
	flags.StringVar(&o.Name, "name", "", "the sandbox's `NAME` (default: a made-up one)")
	flags.BoolVarP(&o.Detach, "detach", "d", false, "print the name, and leave it running; it stays until sbxd rm")
	flags.BoolVar(&o.Keep, "keep", false, "keep the workspace until sbxd rm")
	flags.StringVar(&o.AuditFile, "audit", "", "append the audit records to a `FILE`")
	flags.StringVar(&o.ResultFile, "result", "", "write how the run ended to a `FILE`, as JSON")
	flags.BoolVarP(&f.attach.Quiet, "quiet", "q", false, "print no notices")
	flags.BoolVarP(&f.attach.TTY, "tty", "t", false, "always give the command a terminal; with -d, one for sbxd attach")
	flags.BoolVar(&f.attach.NoTTY, "no-tty", false, "never give the command a terminal")
}

func (f *runFlags) run(cmd *cobra.Command, c *client.Client, args []string) error {
	if err := f.parse(); err != nil {
		return err
	}
	o := f.options
	if o.Branch == "" && cmd.Flags().Changed("branch") { // a script's empty variable must not get a patch
		return errors.New("--branch needs the name of a branch")
	}
	o.Args = args
	o.OnChanges = func(changes *client.Changes) {
		if f.attach.Quiet {
			printProblems(os.Stderr, changes)
			printUnsaved(os.Stderr, changes)
		} else {
			printSummary(os.Stderr, changes)
		}
	}
	how := f.attach
	how.NoTTY = how.NoTTY || o.Detach && !how.TTY
	done := attach.Attach(&o.Command, how)
	result, err := c.Run(cmd.Context(), o)
	done()
	if result.Branch != nil {
		printBranch(os.Stderr, result.Branch, f.attach.Quiet)
		if !result.Branch.Removed && !o.Keep {
			fmt.Fprintf(os.Stderr, "sbxd: the workspace is kept; `sbxd cp` copies files out of it, and `sbxd rm %s` deletes it\n", result.Sandbox)
		}
	}
	if result.LearnIncomplete {
		fmt.Fprintf(os.Stderr, "sbxd: records were lost, so %s may lack a host; learning again adds to it\n",
			displayPath(result.LearnFile))
	}
	if o.Detach && result.Sandbox != "" {
		fmt.Println(result.Sandbox)
	}
	return cmp.Or(err, error(exitStatus(result.ExitCode)))
}

// parse completes the options.
func (f *runFlags) parse() (err error) {
	o := &f.options
	if o.OnDeny == "" { // a script's empty variable must not get the default
		return errors.New(`--on-deny is explain, refuse or ask, not ""`)
	}
	if o.Isolation == "" && f.image.flags.Changed("isolation") { // nor a container
		return errors.New(`--isolation is container or vm, not ""`)
	}
	markExplicit(f.image.flags, o)
	if f.attach.TTY && f.attach.NoTTY {
		return errors.New("-t and --no-tty contradict each other; give one")
	}
	o.NoTerminal = f.attach.NoTTY
	if f.memory != "" {
		o.Memory, err = units.RAMInBytes(f.memory)
		if err != nil {
			return fmt.Errorf("--memory is a size such as 512m or 2g, not %q", f.memory)
		}
	}
	o.Ports, err = parseEach(f.ports, parsePort)
	if err != nil {
		return err
	}
	return errors.Join(f.image.parse(o), f.shares.parse(o))
}

func parseEach[T any](texts []string, parse func(string) (T, error)) ([]T, error) {
	var values []T
	for _, text := range texts {
		value, err := parse(text)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

func parsePort(text string) (client.Port, error) {
	port, err := policy.ParsePort(text)
	return client.Port{Host: port.Host, Port: port.Port}, err
}
