package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"sbxd/internal/api"
	"sbxd/internal/attach"
	"sbxd/internal/caller"
)

func execCommand() *cobra.Command {
	var env []string
	var noTTY bool
	cmd := &cobra.Command{
		Use:     "exec [flags] NAME [--] [COMMAND...]",
		Short:   "Run another command, or else a shell, in a running sandbox",
		Example: "  sbxd exec brave-otter -- git status",
		Args:    arguments(1, -1),
		RunE: func(_ *cobra.Command, args []string) error {
			who, err := caller.Current()
			if err != nil {
				return err
			}
			request := &api.Exec{Target: api.Target{Sandbox: args[0]}}
			if args = args[1:]; len(args) > 0 && args[0] == "--" {
				args = args[1:]
			}
			if request.Args = api.Convert[api.Bytes](args); !noTTY {
				request.Terminal = attach.Terminal()
			}
			if request.Env, err = environment(env, nil, false); err != nil {
				return err
			}
			status, err := follow(who, api.Request{Exec: request}, &attach.Session{})
			return cmp.Or(err, error(exitStatus(status)))
		},
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().StringArrayVarP(&env, "env", "e", nil, "set a variable, `KEY[=VALUE]`; with no value, pass yours")
	cmd.Flags().BoolVar(&noTTY, "no-tty", false, "never give the command a terminal")
	return cmd
}
