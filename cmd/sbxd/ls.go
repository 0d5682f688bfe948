package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sbxd/client"
	"sbxd/internal/audit"
)

func listCommand() *cobra.Command {
	const header = "NAME\tSTATE\tAGE\tPROJECT\tPORTS\tCOMMAND"
	return lister("List your sandboxes, running and kept", header, (*client.Client).List, sandboxRow)
}

func sandboxRow(s client.Sandbox) string {
	state := string(s.State)
	if s.ExitCode != nil && s.State == client.StateExited {
		state += fmt.Sprintf(" (%d)", *s.ExitCode)
	}
	if s.Engine != "" {
		state += " in " + s.Engine
	}
	var ports []string
	for _, p := range s.Ports {
		ports = append(ports, fmt.Sprintf("%s:%d", p.Host, p.Port))
	}
	command := cmp.Or(audit.Printable(strings.Join(s.Command, " ")), "(shell)")
	return fmt.Sprintf("%s\t%s\t%s\t%s\t%s\t%.40s", qualify(s.UID, s.Name), state, age(s.Created, time.Now()),
		cmp.Or(audit.Printable(s.Project), "-"), cmp.Or(strings.Join(ports, ","), "-"), command)
}

// age says how long ago something began, in one unit.
func age(began, now time.Time) string {
	const day = 24 * time.Hour
	switch passed := max(now.Sub(began), 0); {
	case began.IsZero():
		return "-"
	case passed < time.Minute:
		return fmt.Sprintf("%ds", passed/time.Second)
	case passed < time.Hour:
		return fmt.Sprintf("%dm", passed/time.Minute)
	case passed < 2*day:
		return fmt.Sprintf("%dh", passed/time.Hour)
	default:
		return fmt.Sprintf("%dd", passed/day)
	}
}
