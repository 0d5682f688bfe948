// Package attach joins the caller's streams, terminal and signals to a running sandbox.
package attach

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/audit"
)

// Session is one attached command.
type Session struct {
	Quiet   bool
	Record  func(audit.Record)
	Changes func(*api.Changes, []*os.File) (saved bool) // is called once the terminal has been given back
	Started *api.Started                                // is set by Follow

	screen   *screen // nil without a terminal
	progress progress
	output   sync.WaitGroup
	ended    atomic.Bool
}

// Follow serves the sandbox on conn, from its first event on, and returns its exit status.
func (s *Session) Follow(conn *api.Conn, event api.Event) (int, error) {
	// Without these, a closed pipe would kill us and a read in the background would stop us, before the command ends.
	signal.Ignore(syscall.SIGPIPE, syscall.SIGTTIN)
	defer s.end()
	for {
		switch {
		case event.Error != "":
			return 0, errors.New(event.Error)
		case event.Exit != nil:
			return *event.Exit, nil
		case event.Started != nil:
			s.progress.show("")
			if err := s.connect(conn, event.Started); err != nil {
				conn.Close()
				return 0, err
			}
		case event.Notice != "" && !s.Quiet:
			s.progress.show("")
			s.screen.notice("sbxd: " + event.Notice)
		case event.Progress != nil && !s.Quiet:
			s.progress.show(*event.Progress)
		case event.Record != nil:
			s.Record(*event.Record)
		case event.Changes != nil:
			s.end()
			_ = api.Send(conn, api.Input{Saved: new(s.Changes(event.Changes, conn.TakeFiles()))}) // unanswered, they are kept
		}
		var err error
		if event, err = api.Receive[api.Event](conn); err != nil {
			conn.Close() // which ends the sandbox, if anything is left of it
			return 0, fmt.Errorf("lost the sandbox's supervisor, so the sandbox was ended; `sbxd ls` shows whether it left changes: %w", err)
		}
	}
}

// end shows the rest of the output, and gives the terminal back.
func (s *Session) end() {
	s.ended.Store(true)
	// If whoever reads our output has stalled, a signal must be able to end us. The changes are then kept.
	stalled := time.AfterFunc(2*time.Second, func() { signal.Reset(syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT) })
	s.output.Wait()
	stalled.Stop()
	s.progress.show("")
	s.screen.close()
	s.screen = nil
}

// untilEnd reads a stream of the command's. After the command, it does not wait for children that keep the stream open.
type untilEnd struct {
	file  *os.File
	ended *atomic.Bool
	after int // bytes read since
}

func (r *untilEnd) Read(p []byte) (int, error) {
	const patienceMS, buffered = 100, 2 << 20
	for r.after < buffered {
		ended := r.ended.Load()
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(r.file.Fd()), Events: unix.POLLIN}}, patienceMS); ready > 0 {
			n, err := r.file.Read(p)
			if ended {
				r.after += n
			}
			return n, err
		} else if ready == 0 && ended {
			break
		}
	}
	return 0, io.EOF
}

func (s *Session) connect(conn *api.Conn, started *api.Started) (err error) {
	files := conn.TakeFiles()
	if len(files) != len(started.Streams) {
		return errors.New("did not get the command's streams; too many files may be open")
	}
	if s.Started = started; len(files) > 0 {
		forwardSignals(conn)
	}
	for i, f := range files {
		from := &untilEnd{file: f, ended: &s.ended}
		switch started.Streams[i] {
		case api.PTY:
			if s.screen, err = newScreen(f); err != nil {
				return err
			}
			go pass(f, os.Stdin)
			s.output.Go(func() { pass(s.screen, from) })
		case api.Stdin:
			go func() { pass(f, os.Stdin); f.Close() }() // never waited for: the input may never end
		case api.Stdout:
			s.output.Go(func() { pass(os.Stdout, from); f.Close() })
		case api.Stderr:
			s.output.Go(func() { pass(os.Stderr, from); f.Close() })
		}
	}
	return nil
}

// pass copies until either side ends. Closing the pipe then tells the command, as it would be told without us.
//
// It hides the files from io.Copy, which would use splice(2): that holds a pipe's lock while it waits for the other side.
func pass(to io.Writer, from io.Reader) {
	_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 64<<10))
}

func forwardSignals(conn *api.Conn) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2)
	if !signal.Ignored(syscall.SIGHUP) { // nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		for sig := range signals {
			fromTerminal := sig == syscall.SIGINT || sig == syscall.SIGQUIT || sig == syscall.SIGHUP
			_ = api.Send(conn, api.Input{Signal: int(sig.(syscall.Signal)), Group: fromTerminal}) // the sandbox may have ended
		}
	}()
}
