package container

import (
	"context"
	"os"

	"sbxd/internal/backend"
	"sbxd/internal/sys/install"
	"sbxd/internal/sys/undo"
	"sbxd/runtime"
)

// Privilege says whose rights a further command has.
type Privilege int

// The privileges.
const (
	AsUser Privilege = iota
	AsRoot
	AsEngine // root's, and those over the sandbox's mounts and network
)

// Runner runs commands on a root that this package has assembled. Its methods are those of backend.Instance.
type Runner interface {
	NewStreams(*runtime.Terminal, Privilege) (*runtime.Streams, error)
	Start(runtime.Command, *runtime.Streams) (backend.Process, error)
	Exec(runtime.Command, *runtime.Streams, Privilege) (backend.Process, error)
	Dial(ctx context.Context, port uint16) (backend.Stream, error)
	Kill()
	OOMKills() uint64
	Failure() error
}

// Base is a root that is ready, for a Runner with a network stack of its own. The plan's Guard waits for that to be attached.
type Base struct {
	Plan    backend.Plan
	Paths   install.Paths
	Root    *runtime.Root
	Holder  *runtime.Container // keeps the root's mounts, and runs nothing
	Files   runtime.Tree       // what commands are to see
	NoSetID bool               // as in runtime.Spec
	// DockerDir is a free path for what a Docker engine stores, which lasts as long as the sandbox. It is empty without one.
	DockerDir string
	Steps     *undo.Stack // takes back the Runner
}

// direct runs commands in a container.
type direct struct {
	*runtime.Container
	network *network
}

func (d direct) NewStreams(terminal *runtime.Terminal, as Privilege) (*runtime.Streams, error) {
	if as == AsUser {
		return d.Container.NewStreams(terminal)
	}
	return d.NewRootStreams(terminal)
}

func (d direct) Start(c runtime.Command, streams *runtime.Streams) (backend.Process, error) {
	return Started(d.Container.Start(c, streams))
}

func (d direct) Exec(c runtime.Command, streams *runtime.Streams, as Privilege) (backend.Process, error) {
	switch as {
	case AsRoot:
		return Started(d.ExecAsRoot(c, streams))
	case AsEngine:
		return Started(d.ExecAsAdmin(c, streams))
	}
	return Started(d.Container.Exec(c, streams))
}

func (d direct) Dial(ctx context.Context, port uint16) (backend.Stream, error) {
	return d.network.dial(ctx, port)
}

func (direct) Failure() error { return nil }

// Started keeps a nil pointer out of the interface.
func Started(p *runtime.Process, err error) (backend.Process, error) {
	if err != nil {
		return nil, err
	}
	return p, nil
}

// startRunner follows the root's and the network's set-up.
func (in *instance) startRunner(ctx context.Context) (err error) {
	if !in.ownStack() {
		in.runner = direct{in.container, &in.network}
		return in.workloadSteps.Do("hooks", func() error { return in.plan.Guard.AttachHooks(in.container.CgroupPath(), in.nested()) }, nil)
	}
	base := Base{
		Plan: in.plan, Paths: in.Paths, Root: in.root, Holder: in.container, NoSetID: in.writesToHost(),
		DockerDir: in.dockerDir(), Steps: &in.workloadSteps,
	}
	if base.Files, err = in.root.Copy(in.container); err != nil {
		return err
	}
	if in.Boot != nil {
		in.runner, err = in.Boot(ctx, base)
	} else {
		in.runner, err = in.startForEngine(base)
	}
	if err != nil || base.DockerDir == "" {
		return err
	}
	return in.workloadSteps.Do("docker", func() error { return in.startDocker(ctx) }, nil)
}

// ownStack reports whether commands run beyond the container that holds the root, with a network stack of their own.
func (in *instance) ownStack() bool { return in.Boot != nil || in.dockerDir() != "" }

func (in *instance) nested() bool { return in.plan.Spec.Nested && in.plan.Workspace != nil }

// startForEngine makes a second container on the root. An engine is the administrator of that one's mounts and network,
// and can still neither uncover what is hidden nor reach the firewall.
func (in *instance) startForEngine(base Base) (Runner, error) {
	root, d := in.root.On(base.Files), direct{network: &network{}}
	if err := shareDockerDir(root, base.DockerDir); err != nil {
		return nil, err
	}
	spec := in.containerSpec()
	spec.Network = nil
	var namespace *os.File
	return &d, in.workloadSteps.DoAll(
		undo.Step{
			Name: "engine's container", Do: func() (err error) { d.Container, err = runtime.Create(spec, root); return err },
			Release: func() error { return d.Destroy() },
		},
		undo.Step{
			Name: "engine's network", Do: func() (err error) { namespace, err = d.OpenNetwork(); d.network.namespace = namespace; return err },
			Release: func() error { return namespace.Close() },
		},
		undo.Step{Name: "inner link", Do: func() error { return in.plan.Guard.AttachStack(namespace, d.CgroupPath()) }})
}
