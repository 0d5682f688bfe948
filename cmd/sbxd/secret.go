package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sbxd/creds"
	"sbxd/internal/api"
	"sbxd/internal/policy"
	"sbxd/internal/textfile"
)

func secretCommand() *cobra.Command {
	var hosts []string
	set := &cobra.Command{
		Use:     "set NAME",
		Short:   "Store a key, from standard input or a hidden prompt",
		Example: "  gh auth token | sudo sbxd secret set GH_TOKEN --host api.github.com",
		Args:    arguments(1, 1),
		RunE:    func(_ *cobra.Command, args []string) error { return setSecret(args[0], hosts) },
	}
	set.Flags().StringArrayVar(&hosts, "host", nil, "send the key to no other `HOST`, whatever a policy says (default: those it had, or any)")

	list := lister("List your keys, without their values", listSecrets)
	remove := &cobra.Command{
		Use: "rm NAME...", Short: "Remove keys", Args: arguments(1, -1),
		RunE: func(_ *cobra.Command, names []string) error {
			return askEach(names, func(name string) api.Request { return api.Request{Secret: &api.Secret{Action: api.Remove, Name: name}} })
		},
	}
	return group("secret", "Keep keys for your sandboxes; no command reads one back", set, list, remove)
}

func setSecret(name string, hosts []string) error {
	if err := policy.CheckSecretName(name); err != nil {
		return err
	}
	text, err := readSecret(name)
	if err != nil {
		return fmt.Errorf("read the key: %w", err)
	}
	value, err := creds.Clean(string(text))
	if err == nil {
		_, err = ask(api.Request{Secret: &api.Secret{Action: api.Set, Name: name, Value: value, Hosts: hosts}})
	}
	return err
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

func listSecrets(out io.Writer, asJSON bool) error {
	answer, err := ask(api.Request{Secret: &api.Secret{Action: api.List}})
	if err != nil {
		return err
	}
	qualified := qualifier()
	return printList(out, asJSON, "NAME\tHOSTS\tUPDATED", answer.Secrets, func(s api.SecretInfo) string {
		return qualified(s.UID, s.Name) + "\t" + cmp.Or(strings.Join(s.Hosts, ","), "any") + "\t" + s.Updated.Local().Format(time.DateTime)
	})
}
