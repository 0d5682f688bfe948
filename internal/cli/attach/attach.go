// Package attach joins this process's streams, terminal and signals to a command in a sandbox.
package attach

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/term"

	"sbxd/client"
	"sbxd/internal/api"
	"sbxd/internal/sandbox/screen"
)

// Options say how a command is attached.
type Options struct {
	Quiet bool // show no progress, and no notice but that a VM is emulated
	NoTTY bool // give it pipes even if we have a terminal
	TTY   bool // give it a terminal even if we have none
}

// session is one attached command.
type session struct {
	display  *display // nil without a terminal
	progress progress
	stalled  *time.Timer
}

// Attach sets the command's streams, terminal and hooks. Call the result when the request has returned.
func Attach(command *client.Command, options Options) (done func()) {
	// Without this, a closed pipe would kill us before the command ends. Unlike ignoring the signal, it is not inherited
	// by a service that we start.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	s := &session{}
	command.Stdin, command.Stdout, command.Stderr = input{}, output{os.Stdout}, output{os.Stderr}
	if !options.NoTTY {
		command.Terminal = terminal()
	}
	command.Hooks = client.Hooks{Started: s.started, Exited: s.exited, Drained: s.drained}
	if command.Terminal != nil {
		s.display = &display{screen: screen.New()}
		command.Stdin, command.Stdout = input{terminal: true}, output{s.display}
		command.Hooks.Suspended = s.display.suspend
	} else if options.TTY {
		command.Terminal = &client.Terminal{Size: client.WindowSize{Rows: 24, Columns: 80}}
		command.Stdin = &typedInput{from: input{}, last: '\n'}
	}
	if !options.Quiet {
		command.Hooks.Notice, command.Hooks.Progress = s.notice, s.progress.show
	} else {
		command.Hooks.Notice = func(line string) {
			if line == api.EmulationWarning {
				s.notice(line)
			}
		}
	}
	return func() { s.progress.show("") }
}

func (s *session) notice(line string) {
	s.progress.show("")
	s.display.notice("sbxd: " + line)
}

func (s *session) started(process *client.Process) error {
	s.progress.show("")
	signal.Ignore(syscall.SIGTTIN) // or a read in the background would stop us
	if process.Detaches() {
		detachAtSignal(process)
	} else {
		forwardSignals(process)
	}
	return s.display.open(process)
}

// exited lets a signal end us if whoever reads our output has stalled. The sandbox then keeps its changes.
func (s *session) exited() {
	s.stalled = time.AfterFunc(2*time.Second, func() { signal.Reset(syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT) })
}

func (s *session) drained() {
	s.stalled.Stop()
	s.display.close()
}

// input is our standard input. If that cannot be read, the command sees its end, which is no failure of ours.
type input struct{ terminal bool }

func (i input) Read(p []byte) (int, error) {
	n, err := os.Stdin.Read(p)
	// After Ctrl-Z and `bg`, a terminal cannot be read until `fg`.
	for i.terminal && errors.Is(err, syscall.EIO) && term.IsTerminal(syscall.Stdin) {
		time.Sleep(foregroundInterval)
		n, err = os.Stdin.Read(p)
	}
	if err != nil {
		err = io.EOF
	}
	return n, err
}

// typedInput is a file or a pipe that goes to a terminal, which learns of its end from Ctrl-D.
type typedInput struct {
	from io.Reader
	last byte
	done bool
}

func (t *typedInput) Read(p []byte) (int, error) {
	const endOfFile = 'D' - '@'
	if t.done {
		return 0, io.EOF
	}
	n, err := t.from.Read(p)
	if n == 0 && err != nil {
		t.done = t.last == '\n' || t.last == endOfFile // in the middle of a line, the first only ends that
		n = copy(p, []byte{endOfFile})
	}
	if n > 0 {
		t.last = p[n-1]
	}
	return n, nil
}

// output is a stream of ours. If that cannot be written, the command gets a broken pipe, and its status says the rest.
type output struct{ to io.Writer }

func (o output) Write(p []byte) (int, error) {
	n, err := o.to.Write(p)
	if err != nil {
		err = io.ErrClosedPipe
	}
	return n, err
}

func detachAtSignal(process *client.Process) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		<-signals
		signal.Stop(signals) // so that a second one ends us if our output has stalled
		_ = process.HangUp() // detaching cannot fail
	}()
}

func forwardSignals(process *client.Process) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		for received := range signals {
			send := process.Signal
			if received == syscall.SIGINT || received == syscall.SIGQUIT || received == syscall.SIGHUP {
				send = process.SignalGroup // as a terminal would
			}
			_ = send(received.(syscall.Signal)) // the command may have ended
		}
	}()
}
