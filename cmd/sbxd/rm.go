package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"sbxd/internal/api"
)

func stopCommand() *cobra.Command {
	return &cobra.Command{
		Use: "stop NAME...", Short: "End a sandbox's command: SIGTERM, and SIGKILL two seconds later", Args: arguments(1, -1),
		RunE: func(_ *cobra.Command, names []string) error {
			return askEach(names, func(name string) api.Request { return api.Request{Stop: &api.Target{Sandbox: name}} })
		},
	}
}

func removeCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use: "rm NAME...", Short: "Remove a kept sandbox; its audit stays", Args: arguments(1, -1),
		RunE: func(_ *cobra.Command, names []string) error {
			return askEach(names, func(name string) api.Request {
				return api.Request{Delete: &api.Delete{Target: api.Target{Sandbox: name}, Force: force}}
			})
		},
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "even if it is running, or has changes that were not taken out")
	return cmd
}

func pruneCommand() *cobra.Command {
	return &cobra.Command{
		Use: "prune", Short: "Remove your cached images and setups that no sandbox is using", Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			answer, err := ask(api.Request{Prune: &struct{}{}})
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), answer.Notice)
			}
			return err
		},
	}
}
