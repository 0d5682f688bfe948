package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/egress/trust"
	"sbxd/internal/kube/cluster"
	"sbxd/internal/kube/cni"
)

// pod is a labelled pod. A goroutine keeps it guarded for as long as its first process lives.
type pod struct {
	*agent
	*reporter
	id       string // of its sandbox
	pause    *os.File
	pid      int  // of that
	closed   bool // by closeIfRunning
	ownGroup bool // the cgroup above that process's is the pod's
	changed  signal
	policy   *followed

	state   sync.Mutex
	failure error             // why it is not guarded, or nil
	members map[string]member // by id
}

// member is a running container.
type member struct {
	name string
	pid  int
}

var (
	errNotYet = errors.New("its guard is starting")
	errOpen   = errors.New("the network may be open, and cannot be closed")
)

func openProcess(pid int) (*os.File, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, fmt.Errorf("find the process %d: %w", pid, err)
	}
	return os.NewFile(uintptr(fd), "pidfd"), nil
}

func (p *pod) hasEnded() bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(p.pause.Fd()), Events: unix.POLLIN}}, 0) // if it is interrupted, we ask again later
	return n > 0
}

func (p *pod) trustDir() string { return filepath.Join(p.dir, "trust") }

func (p *pod) setFailure(err error) {
	p.state.Lock()
	defer p.state.Unlock()
	p.failure = err
}

// awaitGuard returns why the pod is not guarded, if it is not by the time that ctx ends.
func (p *pod) awaitGuard(ctx context.Context) error {
	for ; ; time.Sleep(5 * time.Millisecond) {
		p.state.Lock()
		err := p.failure
		p.state.Unlock()
		if ctx.Err() != nil || !errors.Is(err, errNotYet) && !errors.Is(err, cluster.ErrUnknown) {
			return err
		}
	}
}

func (p *pod) keepGuarded() {
	ctx := p.ctx
	p.resume(ctx) // a guard may have ended while no agent ran
	for ctx.Err() == nil && !p.hasEnded() {
		guard, err := p.findOrStartGuard(ctx)
		if p.setFailure(err); err == nil {
			p.follow(ctx, guard, func() {
				if err := p.policy.current().err; err != nil && !errors.Is(err, cluster.ErrUnknown) {
					p.warn(policyFailed, err.Error())
				}
			})
			p.setFailure(errNotYet)
		} else if !errors.Is(err, cluster.ErrUnknown) && !p.hasEnded() && ctx.Err() == nil {
			if !errors.Is(err, errOpen) {
				err = fmt.Errorf("the network stays closed: %w", err)
			}
			p.warn(guardFailed, err.Error())
		}
		if err != nil || !p.hasEnded() {
			p.changed.await(ctx, time.Second)
		}
	}
	p.mu.Lock()
	delete(p.pods, p.id)
	p.mu.Unlock()
	p.policy.release(p.changed)
	p.pause.Close()
	if ctx.Err() == nil {
		if err := errors.Join(os.RemoveAll(p.dir), p.policies.sweep(ctx)); err != nil {
			slog.Error("clean up after a pod", "pod", p.Pod.Name, "err", err)
		}
	}
}

// findOrStartGuard returns the guard's id.
func (p *pod) findOrStartGuard(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	needs, err := p.confirm(ctx, api.Container{})
	if api.CodeOf(err) == api.NoSandbox {
		if err = p.closeIfRunning(); err == nil {
			needs, err = p.startGuard(ctx)
		}
	}
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(p.trustDir()); err != nil || needs.ID != p.Guard {
		if err := trust.WritePortable(p.trustDir(), true, []byte(needs.Roots)); err != nil {
			return "", err
		}
	}
	p.state.Lock()
	members := maps.Clone(p.members)
	p.state.Unlock()
	for _, m := range members {
		_ = p.join(ctx, m) // One that has ended needs no hooks, and without them the gate passes nothing.
	}
	return needs.ID, nil
}

// closeIfRunning is for a pod whose containers started without us. The CNI plugin may have missed it too, and its guard
// may be long in coming.
func (p *pod) closeIfRunning() error {
	p.state.Lock()
	running := len(p.members) > 0
	p.state.Unlock()
	if !running || p.closed || p.Guard != "" { // a guard's filters outlast it
		return nil
	}
	network, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", p.pid))
	if err != nil {
		return fmt.Errorf("%w: %w", errOpen, err)
	}
	defer network.Close()
	its, err1 := network.Stat()
	nodes, err2 := os.Stat("/proc/self/ns/net")
	switch {
	case err1 != nil || err2 != nil:
		err = cmp.Or(err1, err2)
	case os.SameFile(its, nodes):
		err = errors.New("it is the node's")
	case unix.PidfdSendSignal(int(p.pause.Fd()), 0, nil, 0) != nil: // so the number may be another's
		err = errors.New("the pod has ended")
	default:
		err = cni.Close(network)
	}
	if p.closed = err == nil; err != nil {
		return fmt.Errorf("%w: %w", errOpen, err)
	}
	return nil
}

// confirm fails unless the pod is guarded.
func (p *pod) confirm(ctx context.Context, container api.Container, files ...*os.File) (*api.Guarding, error) {
	container.ID = p.id
	event, err := p.service.ask(ctx, api.Request{Confirm: &container}, files...)
	if err == nil && event.Guarding == nil {
		err = errors.New("the guard gave no answer")
	}
	return event.Guarding, err
}

// join gives a container the hooks, and its name in the audit.
func (p *pod) join(ctx context.Context, m member) error {
	pidfd, err := openProcess(m.pid)
	if err != nil {
		return err
	}
	defer pidfd.Close()
	_, err = p.confirm(ctx, api.Container{Member: m.name}, pidfd)
	return err
}

// startGuard takes what names mean from kubelet, and not from files that the pod can change.
func (p *pod) startGuard(ctx context.Context) (*api.Guarding, error) {
	state := p.policy.current()
	if state.err != nil {
		return nil, state.err
	}
	described, err := p.runtime.Pod(ctx, p.id)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(p.dir, "resolv.conf")
	err = os.WriteFile(path, []byte(described.ResolvConf()), 0o600)
	resolvConf, err1 := os.Open(path)
	hosts, err2 := os.Open(os.DevNull)
	defer resolvConf.Close()
	defer hosts.Close()
	if err := cmp.Or(err, err1, err2); err != nil {
		return nil, err
	}
	conn, hangUp, err := p.service.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer hangUp()
	event, err := conn.Ask(api.Request{Guard: &api.Guard{
		Container: api.Container{ID: p.id}, Engine: api.Kubernetes, Name: p.Pod.Namespace + "." + p.Pod.Name, Policy: p.policy.stored,
	}})
	if err != nil || event.Guarding == nil {
		return nil, cmp.Or(err, errors.New("the guard gave no answer"))
	}
	_, err = conn.Ask(api.Request{Adopt: &api.Adopt{Published: state.published, Pod: true, Parent: p.ownGroup}}, p.pause, resolvConf, hosts)
	return event.Guarding, err
}

// hasOwnCgroup reads a pod's cgroup parent, which systemd's driver writes with underscores.
func hasOwnCgroup(parent, uid string) bool {
	return uid != "" && strings.Contains(strings.ReplaceAll(parent, "_", "-"), "pod"+uid)
}
