// Package supervisor is the process that owns one sandbox, from its set-up (setup.go) to its end.
//
// The service starts it in a mount namespace and a cgroup of its own, and hands it the client's connection.
// It needs the service no further.
package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"sbxd/creds"
	"sbxd/internal/api"
	"sbxd/internal/caller"
	"sbxd/internal/firewall"
	"sbxd/internal/install"
	"sbxd/internal/keys"
	"sbxd/internal/undo"
	"sbxd/runtime"
)

// Command is the argument with which the binary becomes a supervisor.
const Command = "__supervise"

// Job is a supervisor's standard input. Descriptor 3 is the client's connection; 4 is a lock to hold for life.
type Job struct {
	ID     string
	Paths  install.Paths
	Caller caller.Caller
	Run    api.Run
}

// IsID reports whether text could be a sandbox's id.
var IsID = regexp.MustCompile(`^[0-9a-f]{32}$`).MatchString

// Cgroup returns the cgroup of the sandbox id.
func Cgroup(id string) runtime.Cgroup { return runtime.Cgroup("sbxd-" + id) }

// gracePeriod is the time between SIGTERM and SIGKILL.
const gracePeriod = 2 * time.Second

type sandbox struct {
	Job
	client    *api.Conn
	journal   *journal
	user      user
	ca        *creds.CA
	keys      *keys.Ring
	env       []string // the variables that the caller chose
	info      info
	root      *runtime.Root
	container *runtime.Container
	firewall  *firewall.Firewall
	changing  sync.Mutex // held while the policy changes

	// The workload's steps are taken back before the network's, so it is never alive without its firewall.
	workloadSteps, networkSteps undo.Stack
}

// Main runs a supervisor. Whatever goes wrong with the sandbox is told to the client, not returned.
func Main() error {
	const clientFD, lockFD = 3, 4
	syscall.CloseOnExec(lockFD)
	file := os.NewFile(clientFD, "client")
	conn, err := net.FileConn(file)
	if err != nil {
		return fmt.Errorf("only the service starts supervisors: %w", err)
	}
	file.Close()
	s := &sandbox{client: api.NewConn(conn.(*net.UnixConn))}
	if err := json.NewDecoder(os.Stdin).Decode(&s.Job); err != nil {
		return fmt.Errorf("read the job: %w", err)
	}
	s.journal = newJournal(s.client, s.Job, s.info.logDenied)

	status, err := s.live()
	// The name is free before the client hears of the end, which need not wait for the slow part of the clean-up.
	os.Remove(s.Paths.NameLink(s.Caller.UID, s.Run.Name))
	if err != nil {
		s.tearDown()
		s.journal.finish(api.Event{Error: err.Error()})
		return nil
	}
	var reported sync.WaitGroup
	reported.Go(func() { s.journal.finish(api.Event{Exit: &status}) })
	s.tearDown()
	reported.Wait()
	return nil
}

func (s *sandbox) tearDown() {
	err := s.workloadSteps.Unwind()
	if err == nil {
		err = s.networkSteps.Unwind()
	}
	if err != nil {
		slog.Error("the service is left to clean up", "sandbox", s.Run.Name, "err", err)
	}
}

// live returns the exit status, once every record has been made.
func (s *sandbox) live() (int, error) {
	terminate := make(chan os.Signal, 1)
	signal.Notify(terminate, syscall.SIGTERM, syscall.SIGINT)
	if err := s.setUp(); err != nil {
		return 0, err
	}
	for _, notice := range s.keys.Notices {
		s.journal.notice(notice)
	}
	go s.follow()
	go func() { <-terminate; s.stop() }()
	var timedOut atomic.Bool
	timeout := time.Duration(s.Run.TimeoutMS) * time.Millisecond
	if timeout > 0 {
		defer time.AfterFunc(timeout, func() { timedOut.Store(true); s.stop() }).Stop()
	}

	status := s.container.Wait()
	switch {
	case timedOut.Load():
		status = api.ExitTimeout
		s.journal.notice(fmt.Sprintf("the command was stopped at its --timeout of %s", timeout))
	case status != 0 && s.container.OutOfMemory():
		s.journal.notice("a process was killed for want of memory; to allow more, raise --memory")
	}
	s.firewall.Linger()
	s.changing.Lock() // for good: there is no policy to change any more
	if err := s.firewall.Stop(); err != nil {
		slog.Error("stop the firewall", "sandbox", s.Run.Name, "err", err)
	}
	return status, nil
}

func (s *sandbox) stop() {
	s.container.Signal(syscall.SIGTERM, true)
	time.AfterFunc(gracePeriod, s.container.Kill)
}

// follow passes on the client's signals, and ends the sandbox when the client is gone.
func (s *sandbox) follow() {
	const lastSignal = 64
	for {
		input, err := api.Receive[api.Input](s.client)
		if err != nil {
			s.container.Kill()
			return
		}
		if input.Signal > 0 && input.Signal <= lastSignal {
			s.container.Signal(syscall.Signal(input.Signal), input.Group)
		}
	}
}

// serveControl answers the requests that the service forwards.
func (s *sandbox) serveControl(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors, for now
			continue
		}
		go func() {
			c := api.NewConn(conn)
			defer c.Close()
			request, err := api.ReceiveRequest(c)
			if err == nil {
				err = s.answer(request)
			}
			api.Finish(c, err)
		}()
	}
}

func (s *sandbox) answer(request api.Request) error {
	if request.Change == nil {
		return errors.New("this sandbox was started by an older sbxd, which does not know this request")
	}
	return s.change(request.Change)
}
