package service

import (
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/sys/caller"
)

// change passes new rules to the supervisor, and each line of its warnings about them to the client.
func (s *service) change(conn *api.Conn, who caller.Caller, request api.Request) error {
	event, err := s.forward(who, request.Change.Sandbox, request)
	if err != nil {
		return err
	}
	for line := range strings.Lines(event.Notice) {
		if err := api.Send(conn, api.Event{Notice: strings.TrimSuffix(line, "\n")}); err != nil {
			return err
		}
	}
	return nil
}
