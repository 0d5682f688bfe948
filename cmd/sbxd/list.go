package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sbxd/client"
	"sbxd/internal/audit"
	"sbxd/internal/sys/caller"
)

// listed is what commands list.
type listed interface {
	client.Sandbox | client.Secret | client.Volume | client.AuditLog | client.Record | client.StoredPolicy | kitInfo
}

// lister makes an ls command. The columns are separated by tabs, in the header and in each row.
func lister[T listed](
	short, header string, list func(*client.Client, context.Context) ([]T, error), row func(T) string,
) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: short, Args: arguments(0, 0),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			items, err := list(c, cmd.Context())
			if err != nil {
				return err
			}
			return printList(cmd.OutOrStdout(), asJSON, header, items, row)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	return cmd
}

// printList prints a table, or JSON Lines.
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

func newTable(out io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(out, 0, 0, 2, ' ', 0) }

// escapedRow joins cells that a workload may have chosen.
func escapedRow(cells ...string) string {
	for i, cell := range cells {
		cells[i] = cmp.Or(audit.Printable(cell), "-")
	}
	return strings.Join(cells, "\t")
}

// qualify writes a name as commands take it: another user's, which only root sees, as UID/NAME.
func qualify(uid int, name string) string {
	if uid == callerUID() {
		return name
	}
	return fmt.Sprintf("%d/%s", uid, name)
}

var callerUID = sync.OnceValue(func() int {
	who, _ := caller.Current() // making the client has shown that this works
	return who.UID
})

// colourful reports whether standard output should have colours.
func colourful() bool {
	return os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && term.IsTerminal(syscall.Stdout)
}
