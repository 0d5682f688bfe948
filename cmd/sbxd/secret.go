package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sbxd/client"
	"sbxd/creds"
	"sbxd/internal/policy"
	"sbxd/internal/sys/textfile"
)

func secretCommand() *cobra.Command {
	var options client.SecretOptions
	set := &cobra.Command{
		Use:     "set NAME",
		Short:   "Store a key, from standard input or a hidden prompt",
		Example: "  gh auth token | sudo sbxd secret set GH_TOKEN --host api.github.com",
		Args:    arguments(1, 1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return setSecret(cmd.Context(), c, args[0], options)
		}),
	}
	set.Flags().StringArrayVar(&options.Hosts, "host", nil, "send the key to no other `HOST`, whatever a policy says (default: those it had, or any)")

	list := lister("List your keys, without their values", "NAME\tHOSTS\tUPDATED", (*client.Client).Secrets, secretRow)
	remove := &cobra.Command{
		Use: "rm NAME...", Short: "Remove keys", Args: arguments(1, -1),
		RunE: forEachName((*client.Client).RemoveSecret),
	}
	return group("secret", "Keep keys for your sandboxes; no command reads one back", set, list, remove)
}

func setSecret(ctx context.Context, c *client.Client, name string, options client.SecretOptions) error {
	if err := policy.CheckSecretName(name); err != nil {
		return err
	}
	text, err := readSecret(name)
	if err != nil {
		return fmt.Errorf("read the key: %w", err)
	}
	value, err := creds.Clean(string(text))
	if err != nil {
		return err
	}
	return c.SetSecret(ctx, name, value, options)
}

func readSecret(name string) ([]byte, error) {
	before, err := term.GetState(syscall.Stdin)
	if err != nil {
		return textfile.Decode(os.Stdin)
	}
	interrupt := make(chan os.Signal, 1)
	signal.Notify(interrupt, os.Interrupt)
	go func() {
		<-interrupt
		_ = term.Restore(syscall.Stdin, before) // or the terminal would stay without echo
		os.Exit(128 + int(syscall.SIGINT))
	}()
	fmt.Fprintf(os.Stderr, "Key for %s (not shown): ", name)
	defer fmt.Fprintln(os.Stderr)
	return term.ReadPassword(syscall.Stdin)
}

func secretRow(s client.Secret) string {
	if s.Error != "" {
		return qualify(s.UID, s.Name) + "\tunknown\t" + s.Error
	}
	hosts := cmp.Or(strings.Join(s.Hosts, ","), "any")
	return qualify(s.UID, s.Name) + "\t" + hosts + "\t" + s.Updated.Local().Format(time.DateTime)
}
