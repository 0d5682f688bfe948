// Command sbxd runs untrusted commands in a sandbox behind a firewall that allows names, not addresses.
//
//go:debug netdns=go
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"sbxd/client"
	"sbxd/internal/api"
	"sbxd/internal/backend/docker"
	"sbxd/internal/backend/engine"
	"sbxd/internal/backend/vm/guest"
	"sbxd/internal/cli/ondemand"
	"sbxd/internal/egress/awskeys"
	"sbxd/internal/sandbox/builtin"
	"sbxd/internal/sys/worker"
)

// The main thread cannot end, and /proc/self shows its state. So it is kept from goroutines that change their thread's
// namespaces or credentials.
func init() { runtime.LockOSThread() }

// exitStatus ends a command with that status and no message.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

func main() {
	guest.Main()
	docker.Main()
	engine.Main()
	worker.Main(workers...)
	builtin.Main()
	awskeys.Main()
	err := rootCommand().Execute()
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "sbxd:", strings.TrimSpace(err.Error()))
		os.Exit(api.ExitFailure)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "sbxd",
		Short:         "A sandbox for coding agents and other untrusted commands",
		Example:       "  sudo sbxd run --allow github.com -- git clone https://github.com/acme/api",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	defer addCompletions(root) // once every command is there
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(
		initCommand(), trustCommand(), runCommand(), openCommand(), startCommand(), attachCommand(), execCommand(),
		listCommand(), logsCommand(), waitCommand(), publishCommand(), stopCommand(), removeCommand(), pruneCommand(),
		diffCommand(), applyCommand(), branchCommand(), copyCommand(), syncCommand(),
		allowCommand(), denyCommand(), connsCommand(), auditCommand(), topCommand(),
		secretCommand(), kitCommand(), volumeCommand(), policyCommand(), sshConfigCommand(), setupCommand(),
		verifyCommand(), doctorCommand(), serveCommand(), versionCommand(),
		probeCommand(), superviseCommand(), guardCommand(), imageCommand(), sshProxyCommand())
	addDefaultNames(root)
	return root
}

// group makes a command that only holds others, and refuses a word that is none of them.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

// arguments checks their number. most is -1 for no limit.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// runFunc is what a command does.
type runFunc = func(cmd *cobra.Command, args []string) error

// withClient gives a command a client. Root's starts the service, if none is running.
func withClient(run func(cmd *cobra.Command, c *client.Client, args []string) error) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		c, err := client.New(client.Options{Dial: ondemand.Dial})
		if err != nil {
			return err
		}
		return run(cmd, c, args)
	}
}

// forEachName makes a request for each argument, whether or not an earlier one failed.
func forEachName(request func(*client.Client, context.Context, string) error) runFunc {
	return withClient(func(cmd *cobra.Command, c *client.Client, names []string) (err error) {
		for _, name := range names {
			err = errors.Join(err, request(c, cmd.Context(), name))
		}
		return err
	})
}
