package supervisor

import "sbxd/internal/api"

func (s *sandbox) watch(conn *api.Conn, _ *api.Watch) error {
	return s.inBox(func(b *box) error {
		return api.Send(conn, api.Event{Activity: &api.Activity{Conns: b.firewall.Conns()}})
	})
}
