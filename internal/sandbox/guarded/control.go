package guarded

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"sbxd/bpf"
	"sbxd/internal/api"
	"sbxd/internal/egress/guard"
	"sbxd/internal/egress/trust"
	"sbxd/internal/policy/config"
	"sbxd/internal/sandbox/record"
	"sbxd/internal/sys/subpath"
)

// listenForControl answers the requests that the service forwards.
func (s *supervisor) listenForControl(ctx context.Context) error {
	listener, err := api.Listen(s.Paths.ControlSocket(s.Record.Info.ID))
	if err != nil {
		return err
	}
	go api.Serve(listener, func(conn *api.Conn) { s.serveControl(ctx, conn) })
	return nil
}

func (s *supervisor) serveControl(ctx context.Context, conn *api.Conn) {
	request, err := api.ReceiveRequest(conn)
	var answer api.Event
	if err == nil {
		answer, err = s.answer(ctx, request, conn.TakeFiles())
	}
	if err == nil && (answer.Activity != nil || answer.Guarding != nil || answer.Notice != "") {
		err = api.Send(conn, answer)
	}
	api.Finish(conn, err)
}

func (s *supervisor) answer(ctx context.Context, request api.Request, files []*os.File) (answer api.Event, err error) {
	for _, f := range files {
		defer f.Close()
	}
	if request.Watch != nil && s.running.Load() { // a reload holds the lock for as long as its key commands take
		return api.Event{Activity: s.guard.Activity(request.Watch.MaxConns)}, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.running.Load():
		err = api.Errorf(api.NotRunning, "the container %s has ended", s.Record.Info.Name)
	case request.Watch != nil:
		answer.Activity = s.guard.Activity(request.Watch.MaxConns)
	case request.Change != nil:
		answer.Notice, err = s.change(request.Change)
	case request.Policies != nil:
		err = s.reload(ctx)
	case request.Confirm != nil:
		answer.Guarding, err = s.confirm(*request.Confirm, files)
	case request.Release != nil:
		_, err = s.guard.Replace(ctx, guard.Replacement{})
		time.AfterFunc(100*time.Millisecond, s.stop) // once the answer is out
	default:
		err = api.Errorf(api.OldSupervisor, "the guard of %s does not know this request", s.Record.Info.Name)
	}
	return answer, err
}

// change returns warnings about the rules.
func (s *supervisor) change(c *api.Change) (string, error) {
	inForce, err := s.guard.Change(c.Allow, c.Deny)
	if inForce == nil {
		return "", err
	}
	if err == nil {
		s.added.Allow, s.added.Deny = append(s.added.Allow, c.Allow...), record.Unlifted(s.added.Deny, c.Allow)
	}
	s.added.Deny = append(s.added.Deny, c.Deny...)
	return guard.Warnings(inForce, c.Allow), err
}

// reload follows a change of the stored policy. If that is gone, or the settings cannot be read, nothing is allowed.
func (s *supervisor) reload(ctx context.Context) error {
	admin, adminErr := config.Load(s.Paths)
	p, err := s.storedPolicy()
	if err != nil || adminErr != nil {
		p, s.added.Allow = api.Policy{}, nil
	}
	if api.CodeOf(err) == api.NotFound {
		err = nil
	}
	s.policy = p
	var failure error
	s.access, failure = s.guard.Replace(ctx, guard.Replacement{
		Allow: slices.Concat(p.Allow, s.added.Allow), Deny: slices.Concat(p.Deny, s.added.Deny), Inspect: p.Inspect, Bounds: admin.Bounds,
		Credentials: p.Credentials, Secrets: p.Secrets, Quiet: p.Quiet,
	})
	return errors.Join(adminErr, err, failure)
}

// confirm makes sure that the container may start. A pidfd may come with it, of a further process in the same network.
func (s *supervisor) confirm(container api.Container, files []*os.File) (*api.Guarding, error) {
	for _, pidfd := range files {
		p, err := findProcess(pidfd)
		if err != nil {
			return nil, err
		}
		p.network.Close()
		if s.Record.Peer != 0 || p.inode != s.Record.Network || p.cgroup == "" {
			return nil, errors.New("that process cannot join the guard")
		}
		if err := s.hook(p.cgroup); err != nil {
			return nil, err
		}
		s.members.add(p.cgroup, container.Member)
	}
	if err := s.guard.FollowLinks(); err != nil {
		return nil, err
	}
	return s.needs(container)
}

// hook attaches the hooks to a cgroup, unless it has them from one above it. Those of an earlier guard make way.
func (s *supervisor) hook(cgroup string) error {
	if slices.ContainsFunc(s.hooked, func(above string) bool { return subpath.Within(cgroup, above) }) {
		return nil
	}
	if err := errors.Join(bpf.DetachHooks(cgroup), s.guard.AttachHooks(cgroup, false)); err != nil {
		return err
	}
	s.hooked = append(s.hooked, cgroup)
	return nil
}

// needs fails if one of the container's variables holds a key.
func (s *supervisor) needs(container api.Container) (*api.Guarding, error) {
	given := api.Convert[string](container.Env)
	kept, err := s.guard.FilterEnv(given)
	if err != nil {
		return nil, err
	}
	var fromPolicy []string
	for _, name := range slices.Sorted(maps.Keys(s.policy.Env)) {
		if rest, inHome := strings.CutPrefix(s.policy.Env[name], "~/"); !inHome {
			fromPolicy = append(fromPolicy, name+"="+rest)
		} else if container.Home != "" {
			fromPolicy = append(fromPolicy, name+"="+string(container.Home)+"/"+rest)
		}
	}
	if fromPolicy, err = s.guard.FilterEnv(fromPolicy); err != nil {
		return nil, err
	}
	defaults := slices.DeleteFunc(slices.Clone(s.access.DefaultEnv()), func(variable string) bool {
		return slices.ContainsFunc(given, func(other string) bool { return nameOf(other) == nameOf(variable) })
	})
	needs := &api.Guarding{
		Name: s.Record.Info.Name, ID: s.Record.Info.ID,
		Set: api.Convert[api.Bytes](slices.Concat(defaults, fromPolicy, s.access.Env())),
	}
	for _, variable := range given {
		if !slices.Contains(kept, variable) {
			needs.Unset = append(needs.Unset, nameOf(variable))
		}
	}
	if s.running.Load() && s.Record.Info.Engine != api.Kubernetes { // only a pod gets further containers
		return needs, nil
	}
	added, err := trust.Additions(s.guard.Certificate())
	needs.Roots = string(trust.HostRoots()) + string(added)
	return needs, err
}

func nameOf(variable string) string {
	name, _, _ := strings.Cut(variable, "=")
	return name
}
