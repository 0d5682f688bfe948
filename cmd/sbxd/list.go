package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sbxd/internal/api"
	"sbxd/internal/caller"
)

// lister makes an ls command.
func lister(short string, list func(out io.Writer, asJSON bool) error) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: short, Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return list(cmd.OutOrStdout(), asJSON) },
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	return cmd
}

// listed is what commands list.
type listed interface {
	api.SecretInfo | api.SandboxInfo | api.VolumeInfo | kitInfo
}

// printList prints a table whose columns are separated by tabs in the header and the rows, or JSON Lines.
func printList[T listed](out io.Writer, asJSON bool, header string, items []T, row func(T) string) error {
	if asJSON {
		for _, item := range items {
			if err := json.NewEncoder(out).Encode(item); err != nil {
				return err
			}
		}
		return nil
	}
	table := newTable(out)
	fmt.Fprintln(table, header)
	for _, item := range items {
		fmt.Fprintln(table, row(item))
	}
	return table.Flush()
}

// qualifier returns a function that writes names as commands take them: another user's, which only root sees, as UID/NAME.
func qualifier() func(uid int, name string) string {
	who, _ := caller.Current() // the request has shown that this works
	return func(uid int, name string) string {
		if uid == who.UID {
			return name
		}
		return fmt.Sprintf("%d/%s", uid, name)
	}
}

// colourful reports whether standard output should have colours.
func colourful() bool {
	return os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && term.IsTerminal(syscall.Stdout)
}
