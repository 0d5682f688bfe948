package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"sbxd/client"
	"sbxd/internal/audit"
)

func policyCommand() *cobra.Command {
	var options client.PolicyOptions
	var dir string
	check := &cobra.Command{
		Use:   "check [flags] [URL...]",
		Short: "Validate a policy, and say which rule decides each URL",
		Long: "Validate a policy, and say which rule decides each URL. Nothing is looked up or sent.\n" +
			"A URL may also be a host, host:port or an address, and may follow a method. Exits with 1 if any is denied.",
		Example: "  sbxd policy check --policy team.json https://api.example.com db.example.com:5432",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, urls []string) error {
			p, err := c.LoadPolicy(dir, options)
			if err != nil {
				return err
			}
			return checkPolicy(cmd, p, urls)
		}),
	}
	registerPolicyFlags(check.Flags(), &options, &dir)
	return group("policy", "Work with policies", check, importCommand(), setPolicyCommand(), listPoliciesCommand(), removePolicyCommand())
}

func checkPolicy(cmd *cobra.Command, p *client.Policy, urls []string) error {
	for _, notice := range p.Notices {
		fmt.Fprintln(cmd.ErrOrStderr(), "sbxd:", notice)
	}
	if p.UnreadSettings != "" {
		fmt.Fprintf(cmd.ErrOrStderr(), "sbxd: you may not read %s, so the administrator's rules are left out here\n", p.UnreadSettings)
	}
	if len(p.AllowFrom) > 0 && len(urls) > 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), `sbxd: a run also allows the hosts that "allowFrom" names, which are left out here`)
	}
	if len(urls) == 0 {
		fmt.Fprintf(cmd.OutOrStdout(), "ok: %d allow, %d deny, %d credentials\n", len(p.Allow), len(p.Deny), len(p.Credentials))
	}
	table := newTable(cmd.OutOrStdout())
	var result error
	for _, url := range urls {
		v, err := p.Check(url)
		switch {
		case err != nil:
			return errors.Join(table.Flush(), err)
		case v.Allowed:
			fmt.Fprintf(table, "allow\t%s\tby rule %s\n", url, v.Rule)
			continue
		case v.Remedy != "":
			fmt.Fprintf(table, "deny\t%s\t%s; to allow: --allow %s\n", url, v.Why, audit.ShellQuote(v.Remedy))
		default:
			fmt.Fprintf(table, "deny\t%s\t%s\n", url, v.Why)
		}
		result = exitStatus(1)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	return result
}
