package main

import (
	"github.com/spf13/cobra"

	"sbxd/internal/api"
	"sbxd/internal/policy"
)

func allowCommand() *cobra.Command {
	return changeCommand(policy.Allow, "allow", "Allow more in a running sandbox, from its next connection")
}

func denyCommand() *cobra.Command {
	return changeCommand(policy.Deny, "deny", "Deny something in a running sandbox, and cut its open connections")
}

func changeCommand(effect policy.Effect, name, short string) *cobra.Command {
	return &cobra.Command{
		Use: name + " NAME RULE...", Short: short, Args: arguments(2, -1),
		RunE: func(_ *cobra.Command, args []string) error {
			var rules policy.File
			if err := rules.Add(effect, args[1:]...); err != nil {
				return err
			}
			_, err := ask(api.Request{Change: &api.Change{Sandbox: args[0], Allow: policy.Texts(rules.Allow), Deny: policy.Texts(rules.Deny)}})
			return err
		},
	}
}
