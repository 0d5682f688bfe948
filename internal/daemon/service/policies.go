package service

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"sbxd/internal/api"
	"sbxd/internal/egress/keys"
	"sbxd/internal/policy/stored"
	"sbxd/internal/sandbox/guarded"
	"sbxd/internal/sys/caller"
)

func (s *service) policies(conn *api.Conn, who caller.Caller, request *api.Policies) error {
	switch {
	case request.Action == api.Set && request.Policy != nil:
		if err := stored.Open(s.paths, who.UID).Set(request.Name, *request.Policy); err != nil {
			return err
		}
		return errors.Join(s.reloadGuards(who.UID, request.Name), s.noticeMissingKeys(conn, who.UID, request.Policy))
	case request.Action == api.Remove:
		uid, name := ownerOf(who, request.Name)
		if err := stored.Open(s.paths, uid).Remove(name); err != nil {
			return err
		}
		return s.reloadGuards(uid, name)
	case request.Action == api.List:
		list, containers := []api.PolicyInfo{}, guarded.All(s.paths)
		for _, uid := range visibleUsers(who.UID, s.paths.Policies(who.UID)) {
			for _, info := range stored.Open(s.paths, uid).List() {
				for _, r := range under(containers, uid, info.Name) {
					info.Containers = append(info.Containers, r.Info.Name)
				}
				list = append(list, info)
			}
		}
		return api.Send(conn, api.Event{Policies: list})
	}
	return errors.New("a policy can be set, listed or removed")
}

// under returns the containers that have a policy.
func under(containers []guarded.Record, uid int, name string) []guarded.Record {
	return slices.DeleteFunc(slices.Clone(containers), func(r guarded.Record) bool { return r.Info.UID != uid || r.Info.Policy != name })
}

// reloadGuards returns once the policy is in force in every container that has it.
func (s *service) reloadGuards(uid int, name string) error {
	var all errgroup.Group
	all.SetLimit(8)
	for _, r := range under(guarded.All(s.paths), uid, name) {
		all.Go(func() error {
			_, err := s.ask(entry{uid, r.Info.Name}, api.Request{Policies: &api.Policies{Action: api.Set}})
			if err == nil || api.CodeOf(err) == api.NotRunning { // one that is starting has yet to read it
				return nil
			}
			return fmt.Errorf("the policy is stored, but in the container %s: %w", r.Info.Name, err)
		})
	}
	return all.Wait()
}

func (s *service) noticeMissingKeys(conn *api.Conn, uid int, p *api.Policy) error {
	secrets, err := keys.OpenStore(s.paths, uid).List()
	for _, name := range slices.Sorted(maps.Keys(p.Credentials)) {
		c := p.Credentials[name]
		if p.Secrets[name] != nil || c.Signs() || slices.ContainsFunc(secrets, func(s api.SecretInfo) bool { return s.Name == name }) {
			continue
		}
		effect := "no container starts"
		if c.Optional {
			effect = "none is sent"
		}
		notice := fmt.Sprintf("no key is stored for %s, so %s; to store one: sbxd secret set %[1]s", name, effect)
		err = errors.Join(err, api.Send(conn, api.Event{Notice: notice}))
	}
	return err
}
