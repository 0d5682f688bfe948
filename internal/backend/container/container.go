// Package container is the back end that runs a sandbox in a container on the host's kernel.
//
// It must be used by a process with a mount namespace of its own, in which it assembles the root (shares.go).
// Another back end can run the commands on that root in its place (runner.go).
package container

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"sbxd/bpf"
	"sbxd/internal/backend"
	"sbxd/internal/egress/guard"
	"sbxd/internal/egress/trust"
	"sbxd/internal/files/rootfs"
	"sbxd/internal/files/snapshot"
	"sbxd/internal/files/workspace"
	"sbxd/internal/sandbox/notes"
	"sbxd/internal/sys/cgroup"
	"sbxd/internal/sys/install"
	"sbxd/internal/sys/thread"
	"sbxd/internal/sys/undo"
	"sbxd/runtime"
)

// Backend implements backend.Backend.
type Backend struct {
	Paths  install.Paths
	Notice func(line string)

	// Boot, if set, runs the commands somewhere else than in the container, on the same root.
	Boot func(context.Context, Base) (Runner, error)

	// These are for the sandbox itself, and not for its setups.
	PinDir    string
	Preloaded bpf.Preloaded
}

// instance is a container and its network namespace.
type instance struct {
	Backend
	plan    backend.Plan
	dir     string // where commands start
	survey  rootfs.Survey
	written []rootfs.File
	git     workspace.Git
	volumes []io.Closer // keep them from being removed

	network   network
	root      *runtime.Root
	container *runtime.Container
	runner    Runner
	prepared  runtime.Prepared // in a setup's root

	// The workers have ended before the first command starts. A setup has no shares, and so no reader.
	files    *rootfs.Worker
	reader   *snapshot.Worker
	hostView *os.File // the reader's root directory

	// The workload's steps are taken back before the network's, so it is never alive without its firewall.
	workloadSteps, networkSteps undo.Stack
}

// Create builds the network and the container side by side.
func (b Backend) Create(ctx context.Context, plan backend.Plan) (backend.Instance, error) {
	in := &instance{Backend: b, plan: plan, dir: plan.User.Home}
	if plan.Workspace != nil {
		in.dir = cmp.Or(plan.System.Dir, plan.User.Home)
	}
	err := in.networkSteps.Do("namespace",
		func() (err error) { in.network.namespace, err = thread.NewNetwork(); return err },
		func() error { return in.network.namespace.Close() })
	if err == nil {
		err = together(in.attachGuard, func() error { return in.assemble(ctx) })()
	}
	if err == nil && plan.Workspace != nil {
		err = in.checkWorkDir()
	}
	if err == nil && plan.Workspace != nil {
		in.dir = in.workDir()
	} else if err == nil {
		in.prepared = in.root.Prepared()
	}
	if err == nil {
		err = in.startRunner(ctx)
	}
	if err == nil && plan.Workspace != nil {
		err = in.record()
	}
	if err != nil {
		return nil, errors.Join(err, in.Destroy())
	}
	return in, nil
}

func (in *instance) attachGuard() error {
	network := guard.Network{Namespace: in.network.namespace, Forwarded: in.ownStack(), Access: in.plan.Access, Blocked: in.plan.Notes.LogBlocked}
	if in.plan.Workspace != nil {
		network.PinDir, network.Preloaded = in.PinDir, in.Preloaded
	}
	return in.plan.Guard.Attach(network, &in.networkSteps)
}

// assemble makes the root and the container. The trust stores are written while the container starts.
func (in *instance) assemble(ctx context.Context) error {
	var layout rootfs.Layout
	step := func(name string, do, release func() error) func() error {
		return func() error { return in.workloadSteps.Do(name, do, release) }
	}
	return inOrder(
		step("host view", in.openHostView, in.closeReader),
		step("stage", in.newRoot, func() error { return in.root.Close() }),
		together(
			step("file worker", in.startFileWorker, func() error { return in.files.Close() }),
			step("system", in.addSystem, nil),
			step("project", func() error { return in.addProject(ctx) }, nil)),
		step("notes", in.addNotes, nil),
		step("shares", func() (err error) { layout, err = in.addShares(ctx); return err }, nil),
		step("caches", func() error { return in.addCaches(&layout) }, nil),
		step("files", func() error { return in.writeFiles(ctx, layout) }, nil),
		together(
			in.closeReader,
			step("container", in.createContainer, func() error { return in.container.Destroy() }),
			step("trust", func() error { return in.addTrust(ctx) }, nil)))
}

func inOrder(parts ...func() error) error {
	for _, part := range parts {
		if err := part(); err != nil {
			return err
		}
	}
	return nil
}

func together(parts ...func() error) func() error {
	return func() error {
		var all errgroup.Group
		for _, part := range parts {
			all.Go(part)
		}
		return all.Wait()
	}
}

// newRoot has a sandbox write to its workspace, so that what it wrote outside the project lasts as long as the rest.
func (in *instance) newRoot() (err error) {
	layers := in.plan.Scratch
	if in.plan.Workspace != nil {
		layers = in.plan.Workspace.RootDir()
	}
	if err := errors.Join(os.MkdirAll(in.plan.Scratch, 0o700), os.MkdirAll(layers, 0o700)); err != nil {
		return err
	}
	in.root, err = runtime.NewRoot(layers, in.plan.System.Setups)
	if err != nil {
		return err
	}
	return in.keepRoot()
}

func (in *instance) startFileWorker() (err error) {
	in.files, err = rootfs.Start(in.root, cgroup.Of(in.plan.Spec.ID))
	return err
}

func (in *instance) addSystem() error {
	if layers := in.plan.System.Layers; layers != nil {
		return in.root.AddImage(layers)
	}
	snapshot := runtime.HostSnapshot{Dir: in.plan.System.Snapshot, Etc: in.plan.System.Etc}
	keyFiles, _ := in.plan.Guard.KeyFiles()
	return in.root.AddHostSnapshot(in.Paths.HostRootCache(), slices.Concat(in.Paths.Hidden(), keyFiles), snapshot)
}

func (in *instance) addNotes() error {
	tree, err := in.root.Bind(in.plan.Notes.Dir())
	if err != nil {
		return err
	}
	return in.root.Share(tree, notes.Inside, false)
}

// writeFiles gives the root what is particular to this sandbox, and learns what commands need to know of it.
// Once the workload runs, nothing of ours may look into the root.
func (in *instance) writeFiles(ctx context.Context, layout rootfs.Layout) (err error) {
	layout.User, layout.CallerPath = rootfs.User(in.plan.User), in.plan.Spec.Path
	layout.Hostname, layout.Nameserver = in.plan.Spec.Name, guard.Resolver.String()
	if in.resumesRoot() {
		layout.Resumed, layout.Earlier = true, in.plan.Workspace.RootFiles()
	}
	in.written = layout.Files
	in.survey, err = in.files.Prepare(ctx, layout)
	in.explainMissingFilters()
	return err
}

// addTrust is the last job of the file worker.
func (in *instance) addTrust(ctx context.Context) error {
	defer in.files.Close()
	return in.files.Trust(ctx, rootfs.User(in.plan.User), in.plan.Guard.Certificate(), in.resumesRoot())
}

func (in *instance) createContainer() (err error) {
	keyFiles, _ := in.plan.Guard.KeyFiles()
	for _, file := range keyFiles {
		in.root.Mask(file)
	}
	s := in.containerSpec()
	if in.ownStack() {
		s.Part, s.Limits, s.Nested = "root", runtime.Limits{}, false
	}
	in.container, err = runtime.Create(s, in.root)
	return err
}

func (in *instance) containerSpec() runtime.Spec {
	s := in.plan.Spec
	return runtime.Spec{
		Hostname: s.Name, Cgroup: cgroup.Of(s.ID), Network: in.network.namespace, User: in.plan.User.Owner,
		NoSetID: in.writesToHost(), Nested: in.nested(), Limits: s.Limits,
	}
}

// command fills in the default command, the directory and the variables. Of two variables with one name, the later counts.
func (in *instance) command(c backend.Command) runtime.Command {
	plan, shell := in.plan, cmp.Or(in.survey.Shell, "/bin/sh")
	described := runtime.Command{Args: c.Args, Dir: cmp.Or(c.Dir, in.dir), OnStart: c.OnStart}
	switch {
	case len(c.Args) > 0:
	case !in.HasShell() && plan.System.Entrypoint != nil:
		described.Args = plan.System.Entrypoint
	default:
		described.Args = []string{shell}
	}
	if c.NotFound != "" {
		described.NotFound = "; " + c.NotFound
	}
	own := []string{
		"HOME=" + plan.User.Home, "USER=" + plan.User.Name, "LOGNAME=" + plan.User.Name, "SHELL=" + shell, "PWD=" + described.Dir,
		"SBXD_SANDBOX=" + plan.Spec.Name,
	}
	own = append(own, in.git.Env()...)
	described.Env = slices.Concat(in.withTools([]string{"PATH=" + in.survey.Path}, plan.System.Env), own, trust.Env(),
		plan.Access.DefaultEnv(), plan.Env, c.Env, plan.Access.Env())
	return described
}

func (in *instance) HasShell() bool { return in.survey.Shell != "" }

func (in *instance) NewStreams(terminal *runtime.Terminal) (*runtime.Streams, error) {
	return in.runner.NewStreams(terminal, AsUser)
}

func (in *instance) Start(c backend.Command, streams *runtime.Streams) (backend.Process, error) {
	return in.runner.Start(in.command(c), streams)
}

func (in *instance) Exec(c backend.Command, streams *runtime.Streams) (backend.Process, error) {
	return in.runner.Exec(in.command(c), streams, AsUser)
}

func (in *instance) Dial(ctx context.Context, port uint16) (backend.Stream, error) {
	return in.runner.Dial(ctx, port)
}

func (in *instance) View(writable bool) (*os.File, error) { return in.container.View(writable) }

func (in *instance) Kill() { in.runner.Kill() }

func (in *instance) OOMKills() uint64 { return in.runner.OOMKills() }

func (in *instance) Failure() error { return in.runner.Failure() }

func (in *instance) Release() {
	for _, volume := range in.volumes {
		volume.Close()
	}
	in.volumes = nil
}

func (in *instance) Destroy() error {
	in.Release()
	if err := in.workloadSteps.Unwind(); err != nil {
		return err
	}
	return in.networkSteps.Unwind()
}

func (in *instance) SaveTo(dir string) ([]runtime.SavedFile, error) {
	if err := in.root.SaveTo(dir); err != nil {
		return nil, err
	}
	return in.root.Tidy(dir, in.prepared, in.plan.System.Layers)
}
