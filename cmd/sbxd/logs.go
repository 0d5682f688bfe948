package main

import (
	"io"

	"github.com/spf13/cobra"

	"sbxd/internal/api"
)

func logsCommand() *cobra.Command {
	var request api.Logs
	cmd := &cobra.Command{
		Use: "logs NAME", Short: "Print the output of a sandbox that was started with -d", Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Sandbox = args[0]
			return stream(api.Request{Logs: &request}, func(_ *api.Conn, event api.Event) (err error) {
				if o := event.Output; o != nil && o.Stream == api.Stderr {
					_, err = io.WriteString(cmd.ErrOrStderr(), string(o.Data))
				} else if o != nil {
					_, err = io.WriteString(cmd.OutOrStdout(), string(o.Data))
				}
				return err
			})
		},
	}
	cmd.Flags().BoolVarP(&request.Follow, "follow", "f", false, "go on until the sandbox ends")
	return cmd
}
