package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"sbxd/internal/api"
	"sbxd/internal/audit"
)

func connsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "conns NAME", Short: "List a running sandbox's open connections", Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return printConns(cmd.OutOrStdout(), args[0], asJSON) },
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line, in the shape of an audit record")
	return cmd
}

func openConns(name string) ([]audit.Record, error) {
	if name == "" { // which would ask about every sandbox
		return nil, api.CheckName("sandbox", name)
	}
	answer, err := ask(api.Request{Watch: &api.Watch{Target: api.Target{Sandbox: name}}})
	if err != nil || answer.Activity == nil {
		return nil, err
	}
	return answer.Activity.Conns, nil
}

func printConns(out io.Writer, name string, asJSON bool) error {
	conns, err := openConns(name)
	if err != nil {
		return err
	}
	if asJSON {
		for _, c := range conns {
			if err := json.NewEncoder(out).Encode(c); err != nil {
				return err
			}
		}
		return nil
	}
	table := newTable(out)
	printRow(table, "HOST", "ADDRESS", "LANE", "PID", "PROGRAM", "SENT", "RECEIVED", "AGE")
	for _, c := range conns {
		carried := c.Carried()
		printRow(table, c.Target(), netip.AddrPortFrom(c.Addr, c.Port).String(), string(c.Lane), fmt.Sprint(c.PID), c.Comm,
			audit.Size(carried.BytesOut), audit.Size(carried.BytesIn), (time.Duration(carried.DurationMS) * time.Millisecond).Truncate(time.Second).String())
	}
	return table.Flush()
}
