// Package supervisor is the process that owns one sandbox, from its set-up to its end.
//
// The service starts it in a mount namespace and a cgroup of its own, and hands it the client's connection. It does not
// need the service after that. It joins three parts: a Spec that describes the sandbox, a Guard that decides what
// leaves it, and a Backend that runs it. state.go has the states that a sandbox goes through, and start.go the set-up.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	goruntime "runtime"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"sbxd/bpf"
	"sbxd/internal/api"
	"sbxd/internal/backend"
	"sbxd/internal/daemon/hostnet"
	"sbxd/internal/egress/guard"
	"sbxd/internal/files/workspace"
	"sbxd/internal/policy/config"
	"sbxd/internal/sandbox/handover"
	"sbxd/internal/sandbox/spec"
	"sbxd/internal/sys/cgroup"
	"sbxd/internal/sys/install"
	"sbxd/internal/sys/undo"
)

// Command is the argument with which the binary becomes a supervisor.
const Command = "__supervise"

// Memory is the most that a supervisor and the key commands that it runs may use.
const Memory = 2 << 30

// Job is what the service hands over to a supervisor.
type Job struct {
	Spec      spec.Spec
	Session   spec.Session
	Record    api.Record // to be stored in the workspace
	Resume    bool       // the sandbox has run before, and its workspace is in its place
	Paths     install.Paths
	PinDir    string
	Preloaded []string // for handover.Programs
}

var errTimeout = errors.New("timeout")

type sandbox struct {
	spec    *spec.Spec
	session spec.Session
	paths   install.Paths
	client  *client
	life    lifecycle
	record  storedRecord
	resumed bool

	pinDir    string
	preloaded bpf.Preloaded
	shutdown  shutdown

	// These are set while it is starting.
	admin     config.Config
	backend   backend.Backend
	guard     *guard.Guard
	system    backend.System
	workspace *workspace.Workspace
	steps     undo.Stack

	cause api.Cause // of the command's end

	output   sync.WaitGroup // of a detached command, on its way to the log
	requests sync.WaitGroup // that must be answered before the supervisor ends

	stopping context.Context // ends when the sandbox is to stop; its cause says why
	stop     context.CancelCauseFunc
	ended    chan struct{} // closed when the workspace has been dealt with
}

// Main runs a supervisor. Whatever goes wrong with the sandbox is told to the client, not returned.
func Main() error {
	// The heap is so small that a start would have it collected. This is never touched, so it takes no memory, but it
	// makes that rare.
	ballast := make([]byte, 16<<20)
	defer goruntime.KeepAlive(ballast)
	debug.SetMemoryLimit(Memory / 4 * 3)
	time.AfterFunc(time.Second, debug.FreeOSMemory)
	conn, job, err := handover.Receive[Job]()
	if err != nil {
		return err
	}
	s := newSandbox(job, conn)
	s.pinDir, s.preloaded = job.PinDir, handover.Programs(job.Preloaded)
	terminate := make(chan os.Signal, 1)
	signal.Notify(terminate, syscall.SIGTERM, syscall.SIGINT)
	go func() { <-terminate; s.stop(errors.New("its supervisor was told to end")) }()
	s.watchShutdown()

	service := os.Getppid()
	s.supervise()
	if os.Getppid() != service {
		return leaveWithoutService(job.Paths)
	}
	return nil
}

func newSandbox(job Job, conn *api.Conn) *sandbox {
	s := &sandbox{spec: &job.Spec, session: job.Session, paths: job.Paths, ended: make(chan struct{})}
	s.life.name, s.record.Record, s.resumed = s.spec.Name, job.Record, job.Resume
	s.stopping, s.stop = context.WithCancelCause(context.Background())
	s.shutdown.ask = func() (bool, error) { return cgroup.IsStopping(s.spec.ID) }
	s.client = newClient(conn, s.spec, s.session.Records)
	context.AfterFunc(s.client.present, func() { s.stop(errors.New("its client is gone")) })
	return s
}

// leaveWithoutService wakes the service that systemd would start, or finds a later one, so that it cleans up.
// If there is none, the supervisor puts the host's network back itself.
func leaveWithoutService(paths install.Paths) error {
	if conn, err := api.Dial(paths.Socket); err == nil {
		return conn.Close()
	}
	return hostnet.Host{RunDir: paths.Run()}.Release()
}

// supervise takes the sandbox through its states.
func (s *sandbox) supervise() {
	var status int
	main, err := s.start()
	if err != nil {
		err = s.abandon(main, err)
	} else {
		status = s.await(main)
		err = errors.Join(main.Failure(), s.finalize(status))
	}
	last := api.Event{Exit: &status, Cause: s.cause}
	if err != nil {
		last = api.Failure(err)
	}
	if s.guard != nil {
		s.guard.Close(s.life.ran())
	}
	// The name is free before the client hears of the end, which need not wait for the slow part of the clean-up.
	os.Remove(s.paths.NameLink(s.spec.Caller.UID, s.spec.Name))
	close(s.ended)
	s.requests.Go(func() { s.client.finish(last) })
	if err := errors.Join(main.destroy(), s.steps.Unwind()); err != nil {
		slog.Error("the service is left to clean up", "sandbox", s.spec.Name, "err", err)
	}
	s.requests.Wait()
}

// abandon removes a new sandbox that failed to start, and returns what to tell the client. One that has run before
// stays, stopped.
func (s *sandbox) abandon(main *workload, failure error) error {
	if cause := context.Cause(s.stopping); cause != nil {
		failure = fmt.Errorf("the sandbox did not start: %w", cause)
	}
	s.life.end()
	if s.resumed {
		s.life.moveTo(stopped)
		return errors.Join(failure, main.destroy())
	}
	return errors.Join(failure, main.destroy(), s.remove())
}

// await returns the command's exit status, once all that it did is on record.
func (s *sandbox) await(main *workload) int {
	if s.spec.Timeout > 0 {
		defer time.AfterFunc(s.spec.Timeout, func() { s.stop(errTimeout) }).Stop()
	}
	status := s.wait(main)
	s.life.moveTo(stopped)
	s.output.Wait()
	outOfMemory := status != 0 && s.stopping.Err() == nil && main.OOMKills() > 0
	switch cause := context.Cause(s.stopping); {
	case errors.Is(cause, errTimeout):
		status = api.ExitTimeout
		s.client.notice(fmt.Sprintf("the command was stopped at its --timeout of %s", s.spec.Timeout))
	case cause != nil:
		s.client.notice("the command was stopped: " + cause.Error())
	default:
		s.client.explainStatus(status, outOfMemory)
	}
	s.cause = causeOf(status, status == api.ExitTimeout && errors.Is(context.Cause(s.stopping), errTimeout), outOfMemory)
	s.recordRun(&status)
	return status
}

func (s *sandbox) scratch(name string) string {
	return filepath.Join(s.paths.Scratch(), s.spec.ID, name)
}
