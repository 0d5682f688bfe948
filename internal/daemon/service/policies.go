package service

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/egress/keys"
	"sbxd/internal/policy"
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
		return errors.Join(s.reloadGuards(who.UID, request.Name), s.noticeMissingKeys(conn, who, request.Policy))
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

func (s *service) noticeMissingKeys(conn *api.Conn, who caller.Caller, p *api.Policy) error {
	secrets, err := keys.OpenStore(s.paths, who.UID).List()
	hasKey := func(name string) bool {
		c := p.Credentials[name]
		isStored := func(s api.SecretInfo) bool { return s.Name == name || len(c.Env) > 0 && s.Name == c.Env[0] }
		return p.Secrets[name] != nil || c.Signs() || slices.ContainsFunc(secrets, isStored)
	}
	replaced := map[string]bool{} // of two credentials that "unless" joins, one key is enough
	for name, c := range p.Credentials {
		if _, joined := p.Credentials[c.Unless]; joined && (hasKey(name) || hasKey(c.Unless)) {
			replaced[name], replaced[c.Unless] = true, true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Credentials)) {
		c := p.Credentials[name]
		for _, file := range missingFiles(who, p.Secrets[name]) {
			notice := fmt.Sprintf("the key file %s of %s is missing, so no container starts", audit.Printable(file), name)
			err = errors.Join(err, api.Send(conn, api.Event{Notice: notice}))
		}
		if hasKey(name) || c.Optional && replaced[name] {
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

// missingFiles looks for a source's key files with the caller's rights. The source may be nil.
func missingFiles(who caller.Caller, source *policy.Secret) (missing []string) {
	if source == nil {
		return nil
	}
	for _, part := range source.Parts() {
		file := part.File
		if part.GitHubApp != nil {
			file = part.GitHubApp.KeyFile
		}
		if file != "" && who.Do(func() error { _, err := os.Stat(who.Expand(file)); return err }) != nil {
			missing = append(missing, file)
		}
	}
	return missing
}
