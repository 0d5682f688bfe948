package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sbxd/client"
)

func setPolicyCommand() *cobra.Command {
	var o client.SetPolicyOptions
	cmd := &cobra.Command{
		Use:   "set NAME [flags]",
		Short: "Store a policy for Docker's and Podman's containers",
		Long: "Store a policy on the host, in place of any of that name. A container gets it with the runtime sbxd-runc and the\n" +
			"annotation sbxd.policy=NAME. A change reaches the containers that run.",
		Example: "  sbxd policy set agent --kit claude --kit github",
		Args:    arguments(1, 1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			o.OnNotice = func(line string) { fmt.Fprintln(cmd.ErrOrStderr(), "sbxd:", line) }
			return c.SetPolicy(cmd.Context(), args[0], o)
		}),
	}
	registerPolicyFlags(cmd.Flags(), &o.Policy, &o.Dir)
	cmd.Flags().StringVar((*string)(&o.OnDeny), "on-deny", "", "`HOW` a refusal looks from inside: explain (the default), refuse or ask")
	return cmd
}

func listPoliciesCommand() *cobra.Command {
	const header = "NAME\tALLOW\tDENY\tKEYS\tAGE\tCONTAINERS"
	return lister("List your stored policies", header, (*client.Client).Policies, func(p client.StoredPolicy) string {
		list := func(names []string) string { return cmp.Or(strings.Join(names, ","), "-") }
		return fmt.Sprintf("%s\t%d\t%d\t%s\t%s\t%s", qualify(p.UID, p.Name), len(p.Allow), len(p.Deny), list(p.Keys), age(p.Updated, time.Now()), list(p.Containers))
	})
}

func removePolicyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "rm NAME...", Aliases: []string{"remove"}, Short: "Remove stored policies; their containers then reach nothing",
		Args: arguments(1, -1), RunE: forEachName((*client.Client).RemovePolicy),
	}
}
