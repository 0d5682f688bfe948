package supervisor

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"path/filepath"
	"syscall"
	"time"

	"sbxd/internal/backend"
	"sbxd/internal/egress/sshagent"
	"sbxd/internal/policy"
	"sbxd/internal/sandbox/notes"
	"sbxd/internal/sandbox/spec"
	"sbxd/runtime"
)

// gracePeriod is the time between SIGTERM and SIGKILL.
const gracePeriod = 2 * time.Second

// workload is an instance with its first command: the sandbox's own, or a setup's.
type workload struct {
	backend.Instance
	isSetup  bool
	notes    *notes.Notes
	sshAgent *sshagent.Proxy // nil without --ssh-agent
	process  backend.Process
	ended    chan struct{} // closed when process has ended
	held     []io.Closer   // such as published ports, which are free again before the client hears of the end
}

// create completes the plan, and has the back end build it.
func (s *sandbox) create(plan backend.Plan) (*workload, error) {
	w := &workload{isSetup: plan.Workspace == nil, ended: make(chan struct{})}
	var err error
	about := notes.Sandbox{
		Name: s.spec.Name, Credentials: plan.Access.Credentials(), SSHAgent: s.spec.SSHAgent && !w.isSetup,
		Root: plan.User.Owner == spec.Root.Owner, Nested: s.spec.Nested || s.spec.Isolation == policy.VM, Docker: s.spec.Docker,
	}
	w.notes, err = notes.Create(filepath.Join(plan.Scratch, "notes"), about, plan.Access.Policy)
	if err != nil {
		return nil, err
	}
	if !w.isSetup {
		plan.Spec, plan.System = s.spec, s.system
	}
	plan.Guard, plan.Notes = s.guard, w.notes
	w.Instance, err = s.backend.Create(s.stopping, plan)
	if err != nil {
		return nil, errors.Join(err, w.notes.Close())
	}
	return w, nil
}

// run starts the first command, unless the sandbox is stopping.
func (s *sandbox) run(w *workload, command backend.Command, streams *runtime.Streams) (backend.Process, error) {
	err := s.life.begin(w, func() error {
		return s.steps.Do("command", func() (err error) {
			if err := s.stopping.Err(); err != nil {
				return err
			}
			w.process, err = w.Start(command, streams)
			return err
		}, nil)
	})
	return w.process, err
}

// wait returns the first command's exit status, once all that it did is on record.
func (s *sandbox) wait(w *workload) int {
	defer context.AfterFunc(s.client.present, func() {
		if !s.shutdown.hasBegun() { // which kills clients too, and must leave the command its grace period
			w.Kill()
		}
	})()
	defer context.AfterFunc(s.stopping, func() {
		w.process.Signal(syscall.SIGTERM, true)
		time.AfterFunc(gracePeriod, w.Kill)
	})()
	status := w.process.Wait()
	close(w.ended)
	s.life.end() // first, so that no port is published after the others are closed
	w.release()
	if err := s.guard.Finish(); err != nil {
		slog.Error("stop the firewall", "sandbox", s.spec.Name, "err", err)
	}
	return status
}

// isEnding reports whether the first command has ended. The news of that can come just after that of the commands
// which it took with it.
func (w *workload) isEnding(ctx context.Context) bool {
	select {
	case <-w.ended:
		return true
	case <-ctx.Done():
	case <-time.After(time.Second):
	}
	return false
}

func (w *workload) release() {
	for _, held := range w.held {
		held.Close()
	}
	w.held = nil
	w.Release()
}

// destroy does nothing on a nil workload, and nothing more the second time.
func (w *workload) destroy() error {
	if w == nil {
		return nil
	}
	w.release()
	defer w.notes.Close()
	return w.Destroy()
}
