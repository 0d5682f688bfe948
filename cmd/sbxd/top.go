package main

import (
	"errors"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sbxd/internal/api"
	"sbxd/internal/top"
)

func topCommand() *cobra.Command {
	return &cobra.Command{
		Use: "top", Short: "Watch your sandboxes, and allow or deny what is blocked with a key", Args: arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			if !term.IsTerminal(syscall.Stdout) {
				return errors.New("top needs a terminal; in a script, use `sbxd conns NAME --json` or `sbxd audit NAME --json -f`")
			}
			return top.Run(topService{})
		},
	}
}

// topService asks anew each time, so top goes on across a restart of the service.
type topService struct{}

func (topService) Watch(request api.Watch) (all []api.Activity, err error) {
	err = stream(api.Request{Watch: &request}, func(_ *api.Conn, event api.Event) error {
		if event.Activity != nil {
			all = append(all, *event.Activity)
		}
		return nil
	})
	return all, err
}

func (topService) Change(request api.Change) error {
	_, err := ask(api.Request{Change: &request})
	return err
}
