package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"sbxd/internal/api"
	"sbxd/internal/audit"
)

func auditCommand() *cobra.Command {
	var request api.Audit
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "audit [NAME]",
		Short: "Show what a sandbox talked to, also after it is gone",
		Long: "Show what a sandbox talked to, also after it is gone. NAME is the latest sandbox of that name, or an id.\n" +
			"With no NAME, list the sandboxes that have records.",
		Example: "  sbxd audit brave-otter --denied",
		Args:    arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch out := cmd.OutOrStdout(); {
			case len(args) == 0 && (request.Denied || request.Follow):
				return errors.New("--denied and --follow need a sandbox's NAME; `sbxd audit` alone lists them")
			case len(args) == 0:
				return listLogs(out, asJSON)
			case args[0] == "":
				return api.CheckName("sandbox", "")
			case asJSON || request.Follow:
				request.Sandbox = args[0]
				return printRecords(out, request, asJSON)
			default:
				return printHosts(out, api.Target{Sandbox: args[0]}, request.Denied)
			}
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	cmd.Flags().BoolVar(&request.Denied, "denied", false, "show only what was refused")
	cmd.Flags().BoolVarP(&request.Follow, "follow", "f", false, "print each record, and go on until the sandbox ends")
	return cmd
}

func newTable(out io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(out, 0, 0, 2, ' ', 0) }

// printRow escapes each cell, since a workload may have chosen it.
func printRow(table io.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(audit.Printable(cell), "-")
	}
	fmt.Fprintln(table, strings.Join(cells, "\t"))
}

func listLogs(out io.Writer, asJSON bool) error {
	table, qualify := newTable(out), qualifier()
	if !asJSON {
		printRow(table, "NAME", "ID", "STARTED", "STATE")
	}
	err := stream(api.Request{Audit: &api.Audit{}}, func(_ *api.Conn, event api.Event) error {
		if a := event.Activity; a != nil && asJSON {
			return json.NewEncoder(out).Encode(a.Log)
		} else if a != nil {
			printRow(table, qualify(a.UID, a.Sandbox), fmt.Sprintf("%.12s", a.ID), a.Started.Local().Format(time.DateTime), string(a.State))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return table.Flush()
}

func printRecords(out io.Writer, request api.Audit, asJSON bool) error {
	return stream(api.Request{Audit: &request}, func(_ *api.Conn, event api.Event) (err error) {
		if event.Record != nil && asJSON {
			err = json.NewEncoder(out).Encode(event.Record)
		} else if event.Record != nil {
			_, err = fmt.Fprintln(out, event.Record.Describe())
		}
		return err
	})
}

func summarize(target api.Target) (*audit.Summary, error) {
	var summary audit.Summary
	var log audit.Log
	err := stream(api.Request{Audit: &api.Audit{Target: target}}, func(_ *api.Conn, event api.Event) error {
		if event.Activity != nil {
			log = event.Activity.Log
		} else if event.Record != nil {
			summary.Add(*event.Record)
		}
		return nil
	})
	if err == nil && log.State == audit.Running {
		conns, _ := openConns(fmt.Sprintf("%d/%s", log.UID, log.Sandbox)) // it may have ended meanwhile
		for _, conn := range conns {
			summary.AddOpen(conn)
		}
	}
	return &summary, err
}

func printHosts(out io.Writer, target api.Target, deniedOnly bool) error {
	summary, err := summarize(target)
	if err != nil {
		return err
	}
	table := newTable(out)
	printRow(table, "HOST", "PORTS", "CONNS", "SENT", "RECEIVED", "REFUSED", "PROGRAMS", "WHY")
	for _, h := range summary.Hosts() {
		why := h.Rule
		if h.Refusals() > 0 {
			why = h.Refusal.Why()
		} else if deniedOnly {
			continue
		}
		printRow(table, h.Name, few(strings.Fields(strings.Trim(fmt.Sprint(h.Ports), "[]"))), fmt.Sprint(h.Connections),
			audit.Size(h.BytesOut), audit.Size(h.BytesIn), fmt.Sprint(h.Refusals()), few(h.Programs), why)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if summary.Lost > 0 {
		fmt.Fprintf(os.Stderr, "sbxd: %d records were lost, and are not in this table; --json shows where and why\n", summary.Lost)
	}
	if summary.Incomplete {
		fmt.Fprintln(os.Stderr, "sbxd: the sandbox's supervisor died, so its last records may be missing")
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
