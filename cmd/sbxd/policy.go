package main

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"sbxd/internal/audit"
	"sbxd/internal/caller"
	"sbxd/internal/config"
	"sbxd/internal/install"
)

func policyCommand() *cobra.Command {
	var flags policyFlags
	check := &cobra.Command{
		Use:   "check [flags] [URL...]",
		Short: "Validate a policy, and say which rule decides each URL",
		Long: "Validate a policy, and say which rule decides each URL. Nothing is looked up or sent.\n" +
			"A URL may also be a host, host:port or an address, and may follow a method. Exits with 1 if any is denied.",
		Example: "  sbxd policy check --policy team.json https://api.example.com db.example.com:5432",
		RunE:    func(cmd *cobra.Command, urls []string) error { return checkPolicy(cmd, &flags, urls) },
	}
	flags.register(check.Flags())
	return group("policy", "Work with policies", check)
}

func checkPolicy(cmd *cobra.Command, flags *policyFlags, urls []string) error {
	who, err := caller.Current()
	if err != nil {
		return err
	}
	file, err := flags.load(who)
	if err != nil {
		return err
	}
	paths, err := install.FromEnv()
	if err != nil {
		return err
	}
	admin, err := config.Load(paths)
	if errors.Is(err, fs.ErrPermission) {
		fmt.Fprintf(cmd.ErrOrStderr(), "sbxd: you may not read %s, so the administrator's rules are left out here\n", config.Path(paths))
	} else if err != nil {
		return err
	}
	if len(file.AllowFrom) > 0 && len(urls) > 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), `sbxd: a run also allows the hosts that "allowFrom" names, which are left out here`)
	}
	p, err := file.Policy(flags.inspect, admin.Bounds)
	if err != nil {
		return err
	}
	if len(urls) == 0 {
		fmt.Fprintf(cmd.OutOrStdout(), "ok: %d allow, %d deny, %d credentials\n", len(p.Rules().Allow), len(file.Deny), len(file.Credentials))
	}
	table := newTable(cmd.OutOrStdout())
	var result error
	for _, url := range urls {
		v, err := p.Check(url)
		switch {
		case err != nil:
			return err
		case v.Allow:
			fmt.Fprintf(table, "allow\t%s\tby rule %s\n", url, v.Rule)
			continue
		case v.Remedy != "":
			fmt.Fprintf(table, "deny\t%s\t%s; to allow: --allow %s\n", url, v.Why(), audit.ShellQuote(v.Remedy))
		default:
			fmt.Fprintf(table, "deny\t%s\t%s\n", url, v.Why())
		}
		result = exitStatus(1)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	return result
}
