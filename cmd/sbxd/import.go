package main

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"sbxd/internal/audit"
	"sbxd/internal/policy/importer"
	"sbxd/internal/sys/textfile"
)

func importCommand() *cobra.Command {
	source := importer.Source{Files: importer.Files{Read: textfile.Read, Glob: filepath.Glob}}
	cmd := &cobra.Command{
		Use:   "import [flags] FILE",
		Short: "Print the policy for another tool's network rules",
		Long: "Print the policy for a Squid configuration, sandbox-runtime or Claude settings, a Docker kit's spec.yaml,\n" +
			"or a Cilium policy. Standard error says what was left out, and where the policy allows less or more.",
		Example: "  sbxd policy import --client localnet /etc/squid/squid.conf >team.json",
		Args:    arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			source.Path = args[0]
			result, err := importer.Import(source)
			if err != nil {
				return err
			}
			text, err := result.JSON()
			if err != nil {
				return err
			}
			for _, note := range result.Notes {
				fmt.Fprintln(cmd.ErrOrStderr(), "sbxd:", audit.Printable(note.String()))
			}
			if len(result.Allow) == 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), "sbxd: this policy allows nothing")
			}
			_, err = cmd.OutOrStdout().Write(text)
			return err
		},
	}
	cmd.Flags().StringSliceVar(&source.Clients, "client", nil,
		"take a sandbox to match this `ACL` of Squid's about clients, such as localnet, and no other")
	return cmd
}
