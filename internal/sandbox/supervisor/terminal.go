package supervisor

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/backend"
	"sbxd/internal/sandbox/history"
	"sbxd/internal/sandbox/output"
	"sbxd/internal/sandbox/spec"
	"sbxd/internal/sys/cgroup"
	"sbxd/internal/sys/descriptor"
	"sbxd/runtime"
)

// heldTerminal is the terminal of a detached session. What the command writes is stored and copied, and never parsed.
// One client at a time is attached. It types on the pty itself.
type heldTerminal struct {
	pty *os.File
	log *output.Log

	// This lock comes first, and is held while a worker shortens the history.
	recording sync.Mutex
	history   history.History

	mu      sync.Mutex
	viewer  *viewer  // nil while no client is attached
	notices []string // for the next client
	stopped syscall.Signal
	ended   bool
}

// startHeld is startDetached for a command with a terminal.
func (s *sandbox) startHeld(main *workload, command backend.Command, streams *runtime.Streams, log *output.Log) error {
	t := &heldTerminal{pty: streams.PTY, log: log, history: history.History{Caller: s.spec.Caller, Cgroup: cgroup.Of(s.spec.ID)}}
	if err := descriptor.Use(t.pty, func(fd int) error { return unix.SetNonblock(fd, true) }); err != nil {
		return err
	}
	s.client.hold(t)
	process, err := s.run(main, command, streams)
	if err != nil {
		return err
	}
	stops := process.Stops()
	s.output.Go(func() { t.copyOutput(process, stops) })
	s.client.detach(log)
	return nil
}

// copyOutput returns when the command has ended. When that stops or ends, what it wrote before is passed on first.
func (t *heldTerminal) copyOutput(process backend.Process, stops <-chan syscall.Signal) {
	defer t.pty.Close()
	changes := make(chan syscall.Signal, 1) // a signal that stopped it, or zero for its end
	go func() {
		for signal := syscall.SIGSTOP; signal != 0; {
			signal = <-stops
			changes <- signal
			_ = t.pty.SetReadDeadline(time.Now()) // it may be closed
		}
	}()
	for buffer := make([]byte, 32<<10); ; {
		var signal syscall.Signal
		if len(changes) > 0 {
			signal = <-changes
		} else if n, err := t.pty.Read(buffer); err == nil {
			t.show(buffer[:n])
			continue
		} else if errors.Is(err, os.ErrDeadlineExceeded) {
			_ = t.pty.SetReadDeadline(time.Time{}) // it is open
			continue
		} else {
			select {
			case signal = <-changes:
			case <-time.After(200 * time.Millisecond): // Nothing has the terminal open, but the command may open it again.
				continue
			}
		}
		t.showBuffered(buffer)
		if signal == 0 {
			return
		}
		t.noteStop(process, signal)
	}
}

// showBuffered does not wait, and gives up on children that go on writing.
func (t *heldTerminal) showBuffered(buffer []byte) {
	const mostBuffered = 1 << 20
	for total, n := 0, 0; total < mostBuffered; total += n {
		err := descriptor.Use(t.pty, func(fd int) (err error) { n, err = unix.Read(fd, buffer); return err })
		if err != nil || n == 0 {
			return
		}
		t.show(buffer[:n])
	}
}

func (t *heldTerminal) show(data []byte) {
	t.log.Add(api.PTY, data)
	t.recording.Lock()
	t.history.Add(data)
	v := t.current()
	wanted := v != nil && !v.behind.Load()
	t.recording.Unlock()
	if wanted {
		v.offer(api.Event{Output: &api.Output{Stream: api.PTY, Data: api.Bytes(data)}})
	}
}

func (t *heldTerminal) current() *viewer {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.viewer
}

// noteStop has the client suspend itself too. Without one, only SIGSTOP lasts, until a client attaches.
func (t *heldTerminal) noteStop(process backend.Process, signal syscall.Signal) {
	t.mu.Lock()
	v := t.viewer
	t.stopped = signal
	t.mu.Unlock()
	if v != nil && !v.behind.Load() && v.client.hasJobControl() {
		v.offer(api.Event{Stopped: true})
	} else if signal != syscall.SIGSTOP {
		t.resume(process)
	}
}

// resume continues a command that may be stopped.
func (t *heldTerminal) resume(process backend.Process) {
	t.mu.Lock()
	stopped := t.stopped != 0
	t.stopped = 0
	t.mu.Unlock()
	if stopped {
		process.Signal(syscall.SIGCONT, true)
	}
}

// notice never waits.
func (t *heldTerminal) notice(line string) {
	const mostWaiting = 10
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.viewer != nil {
		t.viewer.client.notice(line)
	} else {
		t.notices = append(t.notices[max(len(t.notices)-mostWaiting+1, 0):], line)
	}
}

// attach takes over the client's connection, which came with the request.
func (s *sandbox) attach(service *api.Conn) error {
	files := service.TakeFiles()
	if len(files) != 1 {
		return errors.New("the client's connection is missing")
	}
	conn, err := api.FileConn(files[0])
	if err != nil {
		return err
	}
	err = s.life.whileRunning(func(w *workload) error {
		t := s.client.held()
		if t == nil {
			return api.Errorf(api.NoTerminal, "the sandbox %s has no terminal to attach to", s.spec.Name)
		}
		return t.attach(conn, s.spec, w.process)
	})
	if err != nil {
		conn.Close()
	}
	return err
}

// attach takes the terminal from any other client. Two would disagree on its size, and both answer the command's queries.
func (t *heldTerminal) attach(conn *api.Conn, sandbox *spec.Spec, process backend.Process) error {
	var pty *os.File
	err := descriptor.Use(t.pty, func(fd int) error {
		duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			pty = os.NewFile(uintptr(duplicate), "pty")
		}
		return err
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil || t.ended {
		pty.Close()
		return api.Errorf(api.NotRunning, "the sandbox %s has ended", sandbox.Name)
	}
	if t.viewer != nil {
		t.viewer.dismiss(api.Event{Exit: new(0), Detached: "another terminal has attached"})
	}
	v := newViewer(newClient(conn, sandbox, false))
	t.viewer = v
	notices := t.notices
	t.notices = nil
	go func() {
		defer close(v.done)
		defer conn.UnixConn.Close()
		err := v.client.join(&runtime.Streams{PTY: pty}, func() (backend.Process, error) {
			v.client.resize = func(size api.WindowSize) { t.resize(v, size) }
			return process, nil
		})
		pty.Close()
		if err == nil {
			t.serve(v, process, notices)
		}
		t.leave(v, process)
	}()
	return nil
}

// resize ignores a client that has been replaced, and has not heard of that yet.
func (t *heldTerminal) resize(v *viewer, size api.WindowSize) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.viewer == v {
		_ = descriptor.Use(t.pty, size.Set) // the command may have ended
	}
}

// serve sends the client its events, until it is gone or has had the last.
func (t *heldTerminal) serve(v *viewer, process backend.Process, notices []string) {
	for {
		event, ok := v.next()
		if !ok {
			return
		}
		if event == nil {
			event = t.catchUp(v)
			if t.current() == v {
				t.resume(process)
			}
		}
		if v.client.send(event) != nil || event.Exit != nil || event.Error != "" {
			return
		}
		for _, line := range notices { // below the history
			v.client.notice(line)
		}
		notices = nil
	}
}

// catchUp returns the history, in place of all that the client has missed.
func (t *heldTerminal) catchUp(v *viewer) *api.Event {
	t.recording.Lock()
	defer t.recording.Unlock()
	v.behind.Store(false)
	return &api.Event{Output: &api.Output{Stream: api.History, Data: api.Bytes(t.history.Bytes())}}
}

// leave does not let the command stay suspended for a client that is gone.
func (t *heldTerminal) leave(v *viewer, process backend.Process) {
	t.mu.Lock()
	current := t.viewer == v
	if current {
		t.viewer = nil
	}
	t.mu.Unlock()
	if current {
		t.resume(process)
	}
}

// finish sends the last event to the client, if one is attached.
func (t *heldTerminal) finish(last api.Event) {
	t.mu.Lock()
	v := t.viewer
	t.ended, t.viewer = true, nil
	t.mu.Unlock()
	if v != nil {
		v.dismiss(last)
		<-v.done
	}
}
