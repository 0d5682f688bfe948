package service

import (
	"errors"

	"sbxd/internal/api"
	"sbxd/internal/caller"
)

func (s *service) audit(*api.Conn, caller.Caller, *api.Audit) error {
	return errors.New("no records are stored")
}

func (s *service) watch(conn *api.Conn, who caller.Caller, request api.Request) error {
	event, err := s.forward(who, request.Watch.Sandbox, request)
	if err != nil {
		return err
	}
	return api.Send(conn, event)
}
