package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sbxd/client"
	"sbxd/internal/sys/caller"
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
			_, existed := findPolicy(cmd.Context(), c, args[0])
			if err := c.SetPolicy(cmd.Context(), args[0], o); err != nil {
				return err
			}
			verb := "stored"
			if existed {
				verb = "replaced"
			}
			if p, found := findPolicy(cmd.Context(), c, args[0]); found {
				o.OnNotice(fmt.Sprintf("%s the policy %s (allow rules: %d, deny rules: %d, keys: %s); running containers that follow it: %d",
					verb, p.Name, len(p.Allow), len(p.Deny), cmp.Or(strings.Join(p.Keys, ", "), "none"), len(p.Containers)))
			}
			return nil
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
		Args: arguments(1, -1), RunE: forEachName(removePolicy),
	}
}

func removePolicy(c *client.Client, ctx context.Context, name string) error {
	p, found := findPolicy(ctx, c, name)
	err := c.RemovePolicy(ctx, name)
	if err == nil && found {
		fmt.Fprintf(os.Stderr, "sbxd: removed the policy %s; running containers that now reach nothing: %d\n", name, len(p.Containers))
	}
	return err
}

// findPolicy looks up [USER/]NAME. It serves only messages, so a failure is left for the request itself to report.
func findPolicy(ctx context.Context, c *client.Client, text string) (client.StoredPolicy, bool) {
	owner, _ := caller.Current()
	user, name, qualified := strings.Cut(text, "/")
	if qualified {
		owner, _ = caller.Find(user)
	} else {
		name = text
	}
	all, _ := c.Policies(ctx)
	for _, p := range all {
		if p.UID == owner.UID && p.Name == name {
			return p, true
		}
	}
	return client.StoredPolicy{}, false
}
