package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sbxd/client"
	"sbxd/internal/audit"
)

func auditCommand() *cobra.Command {
	var options client.AuditOptions
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "audit [NAME]",
		Short: "Show what a sandbox talked to, also after it is gone",
		Long: "Show what a sandbox talked to, also after it is gone. NAME is the latest sandbox of that name, or an id.\n" +
			"With no NAME, list the sandboxes that have records.",
		Example: "  sbxd audit brave-otter --denied",
		Args:    arguments(0, 1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			ctx, out := cmd.Context(), cmd.OutOrStdout()
			switch {
			case len(args) == 0 && (options.Denied || options.Follow):
				return errors.New("--denied and --follow need a sandbox's NAME; `sbxd audit` alone lists them")
			case len(args) == 0:
				logs, err := c.AuditLogs(ctx)
				if err != nil {
					return err
				}
				return printList(out, asJSON, "NAME\tID\tAGE\tSTATE\tPROJECT\tCOMMAND", logs, logRow)
			case asJSON || options.Follow:
				return printRecords(out, c.Audit(ctx, args[0], options), asJSON)
			default:
				summary, err := c.AuditSummary(ctx, args[0])
				if err != nil {
					return err
				}
				fmt.Fprintln(os.Stderr, "sbxd:", describeRun(summary.Log)) // standard output has only the table
				return printHosts(out, summary, options.Denied)
			}
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	cmd.Flags().BoolVar(&options.Denied, "denied", false, "show only what was refused")
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false, "print each record, and go on until the sandbox ends")
	return cmd
}

func logRow(l client.AuditLog) string {
	return escapedRow(qualify(l.UID, l.Sandbox), fmt.Sprintf("%.12s", l.SandboxID), age(l.Started, time.Now()), logState(l),
		l.Project, fmt.Sprintf("%.40s", strings.Join(l.Command, " ")))
}

func logState(l client.AuditLog) string {
	switch {
	case l.ExitCode == nil:
		return string(l.State)
	case l.Cause == "":
		return fmt.Sprintf("%s (%d)", l.State, *l.ExitCode)
	}
	return fmt.Sprintf("%s (%d, %s)", l.State, *l.ExitCode, l.Cause)
}

// describeRun says what the sandbox ran, as far as its log knows.
func describeRun(l client.AuditLog) string {
	line := fmt.Sprintf("%s, started %s ago", l.Sandbox, age(l.Started, time.Now()))
	if l.Project != "" {
		line += " in " + l.Project
	}
	line += ", " + logState(l)
	if len(l.Command) > 0 {
		line += fmt.Sprintf(": %.200s", strings.Join(l.Command, " "))
	}
	return audit.Printable(line)
}

func printRecords(out io.Writer, records iter.Seq2[client.Record, error], asJSON bool) error {
	for record, err := range records {
		if err != nil {
			return err
		}
		if asJSON {
			err = json.NewEncoder(out).Encode(record)
		} else {
			_, err = fmt.Fprintln(out, record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func printHosts(out io.Writer, summary *client.AuditSummary, deniedOnly bool) error {
	table := newTable(out)
	fmt.Fprintln(table, "HOST\tPORTS\tCONNS\tSENT\tRECEIVED\tREFUSED\tPROGRAMS\tWHY")
	for _, h := range summary.Hosts {
		why := h.Rule
		if h.Denials > 0 {
			why = h.LastDenial.Why()
		} else if deniedOnly {
			continue
		} else if h.LookupError != "" {
			why = "lookup failed: " + h.LookupError
		}
		ports := strings.Fields(strings.Trim(fmt.Sprint(h.Ports), "[]"))
		fmt.Fprintln(table, escapedRow(h.Name, few(ports), fmt.Sprint(h.Connections),
			audit.Size(h.BytesOut), audit.Size(h.BytesIn), fmt.Sprint(h.Denials), few(h.Programs), why))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if summary.Lost > 0 {
		fmt.Fprintf(os.Stderr, "sbxd: %d records were lost, and are not in this table; --json shows where and why\n", summary.Lost)
	}
	if summary.Incomplete {
		cause := strings.Replace(audit.Printable(summary.Cause), "the ", "the sandbox's ", 1)
		fmt.Fprintf(os.Stderr, "sbxd: %s, so its last records may be missing\n", cause)
	}
	return nil
}

// few joins the first items, and counts the rest.
func few(items []string) string {
	const most = 3
	if len(items) > most {
		return fmt.Sprintf("%s,+%d", strings.Join(items[:most], ","), len(items)-most)
	}
	return strings.Join(items, ",")
}
