// Package attach joins the caller's streams, terminal and signals to a running sandbox.
package attach

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"sbxd/internal/api"
)

// Session is one attached run.
type Session struct {
	Quiet bool
	Audit *os.File // gets the records; may be nil

	screen   *screen // nil without a terminal
	output   sync.WaitGroup
	auditErr error
}

// Follow serves the sandbox on conn, from its first event on, and returns its exit status.
func (s *Session) Follow(conn *api.Conn, event api.Event) (int, error) {
	// Without these, a closed pipe would kill us and a read in the background would stop us, before the command ends.
	signal.Ignore(syscall.SIGPIPE, syscall.SIGTTIN)
	defer func() {
		s.output.Wait()
		s.screen.close()
	}()
	for {
		switch {
		case event.Error != "":
			return 0, errors.New(event.Error)
		case event.Exit != nil:
			return *event.Exit, s.auditErr
		case event.Started != nil:
			if err := s.connect(conn, event.Started); err != nil {
				conn.Close()
				return 0, err
			}
		case event.Notice != "" && !s.Quiet:
			s.screen.notice("sbxd: " + event.Notice)
		case event.Record != nil && s.auditErr == nil:
			if err := json.NewEncoder(s.Audit).Encode(event.Record); err != nil {
				s.auditErr = fmt.Errorf("the audit file is incomplete: %w", err)
			}
		}
		var err error
		if event, err = api.Receive[api.Event](conn); err != nil {
			conn.Close() // which ends the sandbox, if anything is left of it
			return 0, fmt.Errorf("lost the sandbox's supervisor, so the sandbox was ended: %w", err)
		}
	}
}

func (s *Session) connect(conn *api.Conn, started *api.Started) (err error) {
	files := conn.TakeFiles()
	if len(files) != len(started.Streams) {
		return errors.New("did not get the command's streams; too many files may be open")
	}
	forwardSignals(conn)
	for i, f := range files {
		switch started.Streams[i] {
		case api.PTY:
			if s.screen, err = newScreen(f); err != nil {
				return err
			}
			go pass(f, os.Stdin)
			s.output.Go(func() { pass(s.screen, f) })
		case api.Stdin:
			go func() { pass(f, os.Stdin); f.Close() }() // never waited for: the input may never end
		case api.Stdout:
			s.output.Go(func() { pass(os.Stdout, f); f.Close() })
		case api.Stderr:
			s.output.Go(func() { pass(os.Stderr, f); f.Close() })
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
