package main

import (
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"sbxd/internal/daemon/service"
	"sbxd/internal/sandbox/guarded"
	"sbxd/internal/sandbox/supervisor"
	"sbxd/internal/sys/install"
)

func serveCommand() *cobra.Command {
	var onDemand bool
	cmd := &cobra.Command{
		Use: "serve", Short: "Run the service, which root otherwise gets on demand", Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			paths, err := install.FromEnv()
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			return service.Serve(ctx, paths, onDemand)
		},
	}
	cmd.Flags().BoolVar(&onDemand, "on-demand", false, "log to a file beside the socket, and leave when idle")
	return cmd
}

func superviseCommand() *cobra.Command {
	return &cobra.Command{
		Use: supervisor.Command + " NAME", Hidden: true, // the name is there for ps
		RunE: func(*cobra.Command, []string) error { return supervisor.Main() },
	}
}

func guardCommand() *cobra.Command {
	return &cobra.Command{Use: guarded.Command, Hidden: true, RunE: func(*cobra.Command, []string) error { return guarded.Main() }}
}
