package supervisor

import (
	"os"
	"slices"

	"sbxd/internal/api"
	"sbxd/internal/backend"
	"sbxd/internal/egress/guard"
	"sbxd/internal/egress/sshagent"
	"sbxd/internal/policy/config"
	"sbxd/internal/sandbox/output"
	"sbxd/internal/sandbox/spec"
	"sbxd/internal/sys/cgroup"
	"sbxd/internal/sys/undo"
	"sbxd/runtime"
)

// start builds the sandbox, and runs the command only if all of that succeeded.
// After an error, the workload is what is left to destroy, and may be nil.
func (s *sandbox) start() (*workload, error) {
	plan := backend.Plan{User: s.spec.User, Scratch: s.scratch("root")}
	var agent *sshagent.Proxy
	err := s.steps.DoAll(
		undo.Step{Name: "settings", Do: func() (err error) {
			s.admin, err = config.Load(s.paths)
			plan.DiskLimit = s.admin.Limits.Disk
			return err
		}},
		undo.Step{Name: "back end", Do: s.chooseBackend},
		undo.Step{Name: "scratch", Do: func() error { return os.MkdirAll(s.scratch(""), 0o700) }},
		undo.Step{Name: "disk", Do: s.watchDisk},
		undo.Step{Name: "guard", Do: s.openGuard},
		undo.Step{Name: "variables", Do: func() (err error) { plan.Env, err = s.env(plan.User, s.spec.Env...); return err }},
		undo.Step{Name: "ssh agent", Do: func() (err error) { agent, err = s.openSSHAgent(&plan); return err }},
		undo.Step{Name: "control", Do: s.listenForControl},
		undo.Step{Name: "resume", Do: s.resumeWorkspace})
	if err == nil {
		err = s.openSystem()
	}
	if err != nil {
		return nil, err
	}
	registries, err := s.provision()
	if err != nil {
		return nil, err
	}
	plan.Access, err = s.guard.Access(slices.Concat(s.spec.Allow, registries))
	if err != nil {
		return nil, err
	}
	if !s.resumed {
		s.workspace = s.newWorkspace()
	}
	plan.Workspace = s.workspace
	main, err := s.create(plan)
	if err != nil {
		return nil, err
	}
	err = s.steps.DoAll(
		undo.Step{Name: "ports", Do: func() error { return s.publishPorts(main) }},
		undo.Step{Name: "added ports", Do: func() error { s.publishAddedPorts(main); return nil }},
		undo.Step{Name: "ssh socket", Do: func() error { return main.serveSSHAgent(agent) }},
		undo.Step{Name: "workspace", Do: s.publishWorkspace})
	if err != nil {
		return main, err
	}
	return main, s.startCommand(main)
}

func (s *sandbox) openGuard() (err error) {
	s.guard, err = guard.Open(s.stopping, guard.Config{
		ID: s.spec.ID, Name: s.spec.Name, Caller: s.spec.Caller, Paths: s.paths, Admin: s.admin, Cgroup: cgroup.Of(s.spec.ID),
		Deny: s.spec.Deny, Quiet: s.spec.Provision.Quiet, Inspect: s.spec.Inspect, OnDeny: s.spec.OnDeny,
		Credentials: s.spec.Credentials, Secrets: s.spec.Secrets, HostEnv: s.session.KeyEnv,
		Notice: s.client.notice, Record: s.client.record,
	})
	if err == nil {
		s.recordRun(nil)
	}
	return err
}

// env returns the policies' variables for a user, and then more. It fails if one of them holds a key.
func (s *sandbox) env(user spec.User, more ...string) ([]string, error) {
	return s.guard.FilterEnv(append(user.Env(s.spec.Provision.Env), more...))
}

func (s *sandbox) startCommand(main *workload) error {
	streams, err := main.NewStreams(terminalFor(s.session.Terminal))
	if err != nil {
		return err
	}
	command := backend.Command{Args: s.spec.Args, NotFound: s.spec.NotFound, OnStart: s.spec.Provision.OnStart}
	if s.session.Detach {
		return s.startDetached(main, command, streams)
	}
	defer streams.Close()
	return s.client.attach(streams, func() (backend.Process, error) { return s.run(main, command, streams) })
}

func terminalFor(t *api.Terminal) *runtime.Terminal { return (*runtime.Terminal)(t) }

func (s *sandbox) startDetached(main *workload, command backend.Command, streams *runtime.Streams) error {
	log, err := output.Create(s.workspace.Dir())
	if err != nil {
		return err
	}
	if streams.PTY != nil {
		return s.startHeld(main, command, streams, log)
	}
	if _, err := s.run(main, command, streams); err != nil {
		return err
	}
	// With no command, the shell waits for input that never comes, and so keeps the sandbox there for `sbxd exec`.
	if len(command.Args) > 0 {
		streams.Stdin.Close()
	}
	s.output.Go(func() { log.Copy(api.Stdout, streams.Stdout) })
	s.output.Go(func() { log.Copy(api.Stderr, streams.Stderr) })
	s.client.detach(log)
	main.held = append(main.held, streams.Stdin)
	return nil
}
