package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sbxd/internal/api"
	"sbxd/internal/audit"
)

func listCommand() *cobra.Command {
	return lister("List your sandboxes, running and kept", func(out io.Writer, asJSON bool) error {
		answer, err := ask(api.Request{List: &struct{}{}})
		if err != nil {
			return err
		}
		qualified := qualifier()
		return printList(out, asJSON, "NAME\tSTATE\tCREATED\tPROJECT\tPORTS\tCOMMAND", answer.Sandboxes, func(s api.SandboxInfo) string {
			state, created := string(s.State), "-"
			if s.Exit != nil && s.State == api.Exited {
				state += fmt.Sprintf(" (%d)", *s.Exit)
			}
			if !s.Created.IsZero() {
				created = s.Created.Local().Format(time.DateTime)
			}
			var ports []string
			for _, p := range s.Ports {
				ports = append(ports, fmt.Sprintf("%s:%d", p.Host, p.Port))
			}
			return fmt.Sprintf("%s\t%s\t%s\t%s\t%s\t%.40s", qualified(s.UID, s.Name), state, created, cmp.Or(audit.Printable(string(s.Project)), "-"),
				cmp.Or(strings.Join(ports, ","), "-"), audit.Printable(strings.Join(api.Convert[string](s.Command), " ")))
		})
	})
}
