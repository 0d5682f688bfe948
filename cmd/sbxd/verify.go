package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"sbxd/internal/cli/verify"
	"sbxd/internal/lab/probe"
	"sbxd/internal/policy"
	"sbxd/internal/policy/config"
	"sbxd/internal/sys/install"
)

func verifyCommand() *cobra.Command {
	var isolation policy.Isolation
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check sbxd's promises on this machine",
		Long: "Run real sandboxes against a miniature internet, and print what passed and what was stopped.\n" +
			"It needs no network, and changes nothing outside namespaces of its own. Exits with 1 if a promise does not hold.",
		Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if os.Geteuid() != 0 {
				return errors.New("verify starts sandboxes of its own, which needs root; run it with sudo")
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			options := verify.Options{Binary: self, Out: cmd.OutOrStdout(), Colour: colourful()}
			if options.VM, err = vmSettings(isolation); err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			ok, err := verify.Run(ctx, options)
			if err == nil && !ok {
				return exitStatus(1)
			}
			return err
		},
	}
	cmd.Flags().StringVar((*string)(&isolation), "isolation", string(policy.Container), "the `KIND` of sandbox to check: container or vm")
	return cmd
}

// vmSettings returns the administrator's, or nil for containers.
func vmSettings(isolation policy.Isolation) (*config.VM, error) {
	if err := isolation.Check(); err != nil {
		return nil, fmt.Errorf("--isolation: %w", err)
	} else if isolation == policy.Container {
		return nil, nil
	}
	paths, err := install.FromEnv()
	if err != nil {
		return nil, err
	}
	admin, err := config.Load(paths)
	return &admin.VM, err
}

func probeCommand() *cobra.Command {
	return &cobra.Command{
		Use: probe.Command, Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error { return probe.Main(cmd.InOrStdin(), cmd.OutOrStdout()) },
	}
}
