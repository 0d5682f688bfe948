package service

import (
	"errors"

	"sbxd/internal/api"
	"sbxd/internal/caller"
	"sbxd/internal/keys"
)

func (s *service) secret(conn *api.Conn, who caller.Caller, request *api.Secret) error {
	store := keys.OpenStore(s.paths, who.UID)
	switch request.Action {
	case api.Set:
		return store.Set(request.Name, request.Value, request.Hosts)
	case api.Remove:
		return store.Remove(request.Name)
	case api.List:
		list, err := store.List()
		if err != nil {
			return err
		}
		return api.Send(conn, api.Event{Secrets: list})
	}
	return errors.New("a secret can be set, listed or removed, and never read")
}
