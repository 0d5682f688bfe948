package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sbxd/client"
	"sbxd/internal/policy"
)

// completionTimeout bounds the wait for a service that does not answer, since the user's shell waits too.
const completionTimeout = time.Second

// nameSource lists what a NAME may be.
type nameSource func(*client.Client, context.Context) ([]string, error)

func namesOf[T listed](list func(*client.Client, context.Context) ([]T, error), name func(T) string) nameSource {
	return func(c *client.Client, ctx context.Context) (names []string, err error) {
		items, err := list(c, ctx)
		for _, item := range items {
			names = append(names, name(item))
		}
		return names, err
	}
}

// namesFor says what NAME stands for in a command.
func namesFor(cmd *cobra.Command) nameSource {
	switch {
	case cmd.Parent().Name() == "secret":
		return namesOf((*client.Client).Secrets, func(s client.Secret) string { return qualify(s.UID, s.Name) })
	case cmd.Parent().Name() == "volume":
		return namesOf((*client.Client).Volumes, func(v client.Volume) string { return qualify(v.UID, v.Name) })
	case cmd.Parent().Name() == "policy":
		return namesOf((*client.Client).Policies, func(p client.StoredPolicy) string { return qualify(p.UID, p.Name) })
	case cmd.Name() == "audit":
		return namesOf((*client.Client).AuditLogs, func(l client.AuditLog) string { return qualify(l.UID, l.Sandbox) })
	}
	return namesOf((*client.Client).List, func(s client.Sandbox) string { return qualify(s.UID, s.Name) })
}

// addCompletions has the shell complete NAME and KIT in every command below cmd whose usage line has them.
func addCompletions(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		addCompletions(sub)
	}
	if cmd.Flags().Lookup("kit") != nil {
		_ = cmd.RegisterFlagCompletionFunc("kit", completeKit) // it fails only if the flag has one already
	}
	switch {
	case cmd.Hidden || cmd.ValidArgsFunction != nil:
	case strings.Contains(cmd.Use, "NAME:"):
		cmd.ValidArgsFunction = completeCopy
	case strings.Contains(cmd.Use, "NAME"):
		cmd.ValidArgsFunction = completeName
	case strings.HasSuffix(cmd.Use, " KIT"):
		cmd.ValidArgsFunction = completeKit
	}
}

// matchingNames is silent about errors. Its client neither starts a service nor asks for sudo.
func matchingNames(cmd *cobra.Command, start string) []string {
	c, err := client.New(client.Options{})
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), completionTimeout)
	defer cancel()
	names, _ := namesFor(cmd)(c, ctx)
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !strings.HasPrefix(name, start) })
}

func completeName(cmd *cobra.Command, args []string, start string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 && !strings.Contains(cmd.Use, "NAME...") {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	names := slices.DeleteFunc(matchingNames(cmd, start), func(name string) bool { return slices.Contains(args, name) })
	return names, cobra.ShellCompDirectiveNoFileComp
}

// completeCopy offers NAME: for one of the two arguments. If no name matches, the shell offers files.
func completeCopy(cmd *cobra.Command, args []string, start string) ([]string, cobra.ShellCompDirective) {
	switch {
	case len(args) > 1 || strings.Contains(start, ":"):
		return nil, cobra.ShellCompDirectiveNoFileComp
	case len(args) == 1 && strings.Contains(args[0], ":"):
		return nil, cobra.ShellCompDirectiveDefault
	}
	names := matchingNames(cmd, start)
	if len(names) == 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	for i := range names {
		names[i] += ":"
	}
	return names, cobra.ShellCompDirectiveNoSpace
}

func completeKit(_ *cobra.Command, _ []string, start string) ([]string, cobra.ShellCompDirective) {
	kits := slices.DeleteFunc(policy.BuiltInKits(), func(name string) bool { return !strings.HasPrefix(name, start) })
	return kits, cobra.ShellCompDirectiveDefault
}
