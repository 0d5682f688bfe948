package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	nri "github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/backend/engine"
	"sbxd/internal/egress/trust"
	"sbxd/internal/sys/disk"
	"sbxd/internal/sys/subpath"
)

// patience is how long a call may take. After 2 s, containerd drops the plugin and goes on without it. After an error,
// kubelet tries again.
const patience = 1500 * time.Millisecond

// plugin has the methods that NRI calls.
type plugin struct{ *agent }

// serveNRI connects again whenever containerd has dropped us.
func (a *agent) serveNRI() {
	var complaint once
	for ; a.ctx.Err() == nil; signal(nil).await(a.ctx, 200*time.Millisecond) {
		complaint.log("connect to "+a.NRI, a.serveConnection())
	}
}

// serveConnection holds the lock that tells the CNI plugin to let labelled pods start.
func (a *agent) serveConnection() error {
	defer a.connected.Store(false)
	ctx, closed := context.WithCancel(a.ctx)
	defer closed()
	connection, err := stub.New(plugin{a}, stub.WithPluginName("sbxd"), stub.WithPluginIdx("90"), stub.WithSocketPath(a.NRI),
		stub.WithOnClose(closed), stub.WithFailurePolicy(&nri.FailurePolicy{FailRequest: true}))
	if err != nil {
		return err
	}
	started := make(chan error, 1)
	go func() { started <- connection.Start(ctx) }() // which never returns if containerd goes before it has configured us
	select {
	case err = <-started:
	case <-ctx.Done():
		return nil
	case <-time.After(time.Minute):
		err = os.ErrDeadlineExceeded
	}
	if err != nil {
		return fmt.Errorf("%w; NRI must be enabled in containerd's settings", err)
	}
	defer connection.Stop()
	lock, err := disk.Lock(a.lockFile(), unix.LOCK_EX)
	if err != nil {
		return err
	}
	<-ctx.Done()
	return lock.Close()
}

// Synchronize takes on the pods that are there already.
func (a plugin) Synchronize(_ context.Context, sandboxes []*nri.PodSandbox, containers []*nri.Container) ([]*nri.ContainerUpdate, error) {
	for _, sandbox := range sandboxes {
		members := map[string]member{}
		for _, c := range containers {
			if c.PodSandboxId == sandbox.Id && c.Pid != 0 {
				members[c.Id] = member{c.Name, int(c.Pid)}
			}
		}
		if p, _ := a.find(sandbox, members); p != nil { // one that has stopped has no process
			p.takeOn(members)
		}
	}
	a.connected.Store(true)
	a.work.Go(a.cleanUp)
	return nil, nil
}

// RunPodSandbox begins early, so that the guard is there by the first container.
func (a plugin) RunPodSandbox(_ context.Context, sandbox *nri.PodSandbox) error {
	_, err := a.find(sandbox, map[string]member{})
	return refusal(err)
}

func refusal(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("sbxd: %w", err)
}

// CreateContainer refuses a container until its pod is guarded, and gives it the placeholders and the CA.
func (a plugin) CreateContainer(ctx context.Context, sandbox *nri.PodSandbox, c *nri.Container) (*nri.ContainerAdjustment, []*nri.ContainerUpdate, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	p, err := a.find(sandbox, map[string]member{})
	if p == nil {
		return nil, nil, refusal(err)
	}
	if err := p.awaitGuard(ctx); err != nil {
		return nil, nil, refusal(err)
	}
	adjustment, err := p.adjust(ctx, c)
	return adjustment, nil, refusal(err)
}

func (p *pod) adjust(ctx context.Context, c *nri.Container) (*nri.ContainerAdjustment, error) {
	env := map[string]string{}
	for _, variable := range c.Env {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	needs, err := p.confirm(ctx, api.Container{Env: api.Convert[api.Bytes](c.Env), Home: api.Bytes(env["HOME"])})
	if err != nil {
		return nil, err
	}
	adjustment, set := &nri.ContainerAdjustment{}, map[string]string{}
	for _, variable := range append(api.Convert[string](needs.Set), trust.PortableEnv(true, func(name string) string { return env[name] })...) {
		name, value, _ := strings.Cut(variable, "=")
		set[name] = value
	}
	for _, name := range needs.Unset {
		if _, replaced := set[name]; !replaced {
			adjustment.RemoveEnv(name)
		}
	}
	for name, value := range set {
		adjustment.AddEnv(name, value)
	}
	mounts, err := trust.PortableMounts(p.trustDir(), []byte(needs.Roots))
	for _, m := range mounts {
		inVolume := slices.ContainsFunc(c.Mounts, func(v *nri.Mount) bool { return subpath.Within(m.Target, v.Destination) })
		if m.Target == trust.PortableDir || !inVolume {
			adjustment.AddMount(&nri.Mount{Source: m.Source, Destination: m.Target, Type: "bind", Options: []string{"rbind", "rprivate", "ro"}})
		}
	}
	return adjustment, err
}

// StartContainer comes before the container's first instruction. The admission policy should have refused what this does.
func (a plugin) StartContainer(ctx context.Context, sandbox *nri.PodSandbox, c *nri.Container) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	p, err := a.find(sandbox, map[string]member{})
	if p == nil {
		return refusal(err)
	}
	spec, err := a.runtime.Spec(ctx, c.Id)
	if err != nil || spec.Process == nil || spec.Process.Capabilities == nil {
		return refusal(cmp.Or(err, errors.New("the container has no list of capabilities")))
	}
	if found := engine.Forbidden(spec.Process.Capabilities, "NET_RAW"); found != nil {
		return refusal(fmt.Errorf("with %s it could get round its firewall; drop that in its securityContext", strings.Join(found, " and ")))
	}
	m := member{c.Name, int(c.Pid)}
	p.state.Lock()
	p.members[c.Id] = m
	p.state.Unlock()
	if err := p.awaitGuard(ctx); err != nil {
		return refusal(err)
	}
	return refusal(p.join(ctx, m))
}

// StopContainer forgets a container.
func (a plugin) StopContainer(_ context.Context, sandbox *nri.PodSandbox, c *nri.Container) ([]*nri.ContainerUpdate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if p := a.pods[sandbox.GetId()]; p != nil {
		p.state.Lock()
		defer p.state.Unlock()
		delete(p.members, c.Id)
	}
	return nil, nil
}
