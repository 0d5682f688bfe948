package supervisor

import (
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"sbxd/creds"
	"sbxd/internal/api"
	"sbxd/internal/firewall"
	"sbxd/internal/policy"
	"sbxd/internal/thread"
	"sbxd/internal/trust"
	"sbxd/internal/workspace"
	"sbxd/runtime"
)

// setUp builds the firewall and the container side by side, and starts the command only if all of it succeeded.
func (s *sandbox) setUp() error {
	rules, err := s.firstPolicy()
	if err != nil {
		return err
	}
	if s.ca, err = creds.NewCA("sbxd sandbox " + s.ID[:12]); err != nil {
		return err
	}
	var network *os.File
	err = s.networkSteps.Do("namespace", func() (err error) { network, err = thread.NewNetwork(); return err },
		func() error { return network.Close() })
	if err != nil {
		return err
	}
	var parallel errgroup.Group
	parallel.Go(func() (err error) {
		s.firewall, err = firewall.Start(firewall.Config{
			ID: s.ID, Name: s.Run.Name, Network: network, RunDir: s.Paths.Run(), Policy: rules, Record: s.journal.record,
			Explain: s.Run.OnDeny == api.Explain, Certificate: s.ca.Leaf, Keys: s.keys,
		}, &s.networkSteps)
		return err
	})
	parallel.Go(func() error { return s.create(network, rules) })
	if err := parallel.Wait(); err != nil {
		return err
	}

	steps := &s.workloadSteps
	if err := steps.Do("hooks", func() error { return s.firewall.Guard(s.container.CgroupPath()) }, nil); err != nil {
		return err
	}
	var control *net.UnixListener
	err = steps.Do("control", func() (err error) { control, err = api.Listen(s.Paths.ControlSocket(s.ID)); return err },
		func() error { return control.Close() })
	if err != nil {
		return err
	}
	go s.serveControl(control)
	return steps.Do("command", s.start, nil)
}

func (s *sandbox) create(network *os.File, rules *policy.Policy) error {
	steps, scratch := &s.workloadSteps, filepath.Join(s.Paths.Scratch(), s.ID)
	s.user = userFor(s.Caller, s.Run.Root)
	dir := s.user.home
	for _, step := range []struct {
		name        string
		do, release func() error
	}{
		{"stage", func() (err error) { s.root, err = runtime.NewRoot(scratch); return err }, func() error { return s.root.Close() }},
		{"system", func() error { return s.root.AddHostSystem(s.Paths.HostRootCache(), s.Paths.Hidden()) }, nil},
		{"files", s.writeFiles, nil},
		{"trust", func() error { return trust.Install(s.root, s.ca.Certificate(), s.user.home, s.user.Owner) }, nil},
		{"info", func() error { return s.info.mount(s.root) }, s.info.close},
		{"readme", func() error { return s.writeReadme(rules) }, nil},
		{"workspace", func() (err error) {
			if s.Run.Workspace == api.NoWorkspace {
				return nil
			}
			dir = filepath.Clean(string(s.Run.Dir))
			return s.share(workspace.Share{Source: dir, Target: dir, Mode: s.Run.Workspace, Scratch: filepath.Join(scratch, "project")})
		}, nil},
		{"container", func() (err error) {
			for _, file := range s.keys.Files {
				s.root.Mask(file)
			}
			s.container, err = runtime.Create(runtime.Spec{
				Hostname: s.Run.Name, Cgroup: Cgroup(s.ID), Network: network, User: s.user.Owner,
				Args: s.command(), Env: s.environment(dir), Dir: dir, NoSetID: s.Run.Workspace == api.ReadWrite,
				Limits: runtime.Limits{Memory: s.Run.Memory, CPUs: s.Run.CPUs, PIDs: s.Run.PIDs},
			}, s.root)
			return err
		}, func() error { return s.container.Destroy() }},
	} {
		if err := steps.Do(step.name, step.do, step.release); err != nil {
			return err
		}
	}
	return nil
}

func (s *sandbox) share(share workspace.Share) error {
	share.Caller, share.User, share.Hidden = s.Caller, s.user.Owner, s.Paths.Hidden()
	if err := s.makeParents(share.Target); err != nil {
		return err
	}
	return share.Mount(s.root)
}

// start gives the client its ends of the streams, and then runs the command.
func (s *sandbox) start() error {
	streams, err := s.container.NewStreams((*runtime.Terminal)(s.Run.Terminal))
	if err != nil {
		return err
	}
	defer streams.Close()
	started := &api.Started{Name: s.Run.Name, ID: s.ID}
	var files []*os.File
	for name, f := range map[api.Stream]*os.File{api.PTY: streams.PTY, api.Stdin: streams.Stdin, api.Stdout: streams.Stdout, api.Stderr: streams.Stderr} {
		if f != nil {
			started.Streams, files = append(started.Streams, name), append(files, f)
		}
	}
	if err := api.Send(s.client, api.Event{Started: started}, files...); err != nil {
		return err
	}
	return s.container.Start(streams)
}
