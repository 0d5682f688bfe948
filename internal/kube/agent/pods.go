package agent

import (
	"errors"
	"log/slog"
	"os"

	nri "github.com/containerd/nri/pkg/api"

	"sbxd/internal/kube/cluster"
	"sbxd/internal/kube/egresspolicy"
)

// find returns the pod, which it starts to guard if it is new. It returns nil for one without the label.
func (a *agent) find(sandbox *nri.PodSandbox, members map[string]member) (*pod, error) {
	name, labelled := sandbox.GetLabels()[egresspolicy.Label]
	if !labelled {
		return nil, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if p := a.pods[sandbox.Id]; p != nil {
		return p, nil
	} else if a.ctx.Err() != nil {
		return nil, errors.New("this node's agent is stopping")
	}
	pause, err := openProcess(int(sandbox.Pid))
	if err != nil {
		return nil, err
	}
	p := &pod{
		agent: a, id: sandbox.Id, pause: pause, pid: int(sandbox.Pid), ownGroup: hasOwnCgroup(sandbox.GetLinux().GetCgroupParent(), sandbox.Uid),
		changed: newSignal(), failure: errNotYet, members: members,
	}
	p.reporter = a.newReporter(sandbox.Id, progress{Pod: cluster.Pod{Namespace: sandbox.Namespace, Name: sandbox.Name, UID: sandbox.Uid}, Policy: name})
	if err := os.MkdirAll(p.dir, 0o755); err != nil {
		return nil, errors.Join(err, pause.Close())
	}
	p.policy = a.policies.use(a.ctx, sandbox.Namespace, name, p.changed)
	a.pods[p.id] = p
	a.work.Go(p.keepGuarded)
	return p, nil
}

// takeOn joins the containers that started while containerd had dropped us.
func (p *pod) takeOn(members map[string]member) {
	p.state.Lock()
	defer p.state.Unlock()
	for id, m := range members {
		if _, known := p.members[id]; !known {
			p.members[id] = m
			p.work.Go(func() { _ = p.join(p.ctx, m) }) // a guard that is yet to start does that itself
		}
	}
}

// cleanUp deals with the pods that ended while no agent ran.
func (a *agent) cleanUp() {
	dirs, err := os.ReadDir(a.podsDir())
	for _, dir := range dirs {
		a.mu.Lock()
		gone := a.pods[dir.Name()] == nil
		a.mu.Unlock()
		if gone {
			r := a.newReporter(dir.Name(), progress{})
			if r.resume(a.ctx); a.ctx.Err() == nil {
				err = errors.Join(err, os.RemoveAll(r.dir))
			}
		}
	}
	if err := errors.Join(err, a.policies.sweep(a.ctx)); err != nil && a.ctx.Err() == nil {
		slog.Error("clean up after pods", "err", err)
	}
}
