package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"sbxd/client"
	"sbxd/internal/api"
)

func waitCommand() *cobra.Command {
	return &cobra.Command{
		Use: "wait NAME", Short: "Wait for a sandbox's command to end, and exit with its status", Args: arguments(1, 1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			status, err := c.Wait(cmd.Context(), args[0])
			if err == nil && status == api.ExitFailure {
				fmt.Fprintf(cmd.ErrOrStderr(), "sbxd: status %d can mean that the sandbox itself failed; see `sbxd logs %s`\n",
					status, args[0])
			}
			return cmp.Or(err, error(exitStatus(status)))
		}),
	}
}

func publishCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "publish NAME [ADDR:]HOSTPORT:PORT",
		Short: "Publish a port of a running sandbox",
		Long: "Publish a TCP port of a running sandbox, and print its address on the host.\n" +
			"ADDR is 127.0.0.1 by default. With a HOSTPORT of 0, a free port is chosen.",
		Example: "  sbxd publish brave-otter 8080:3000",
		Args:    arguments(2, 2),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			port, err := parsePort(args[1])
			if err != nil {
				return fmt.Errorf("a TCP port is published as [ADDR:]HOSTPORT:PORT, as in 8080:80, not %q", args[1])
			}
			port, err = c.Publish(cmd.Context(), args[0], port)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), port.Host)
			}
			return err
		}),
	}
}
