package client

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/sys/descriptor"
)

// Process is a running command, as [Hooks.Started] gets it. Its methods are safe for concurrent use, and fail once the
// request has ended.
type Process struct {
	_                  extensible
	Sandbox, SandboxID string

	conn *api.Conn
	pty  *os.File // nil without a terminal

	// These are nil unless it is a session that we have attached to.
	detach func()
	drew   chan struct{} // holds a value if it has written since that was last taken

	resizing sync.Mutex
	wanted   WindowSize // by the latest Resize
}

// start calls the hook Started. A supervisor continues a command that stops, unless it is told that we will.
func (p *Process) start(hooks Hooks) error {
	if hooks.Suspended != nil && p.pty != nil {
		_ = p.send(api.Input{JobControl: true}) // the command may have ended
	}
	if hooks.Started == nil {
		return nil
	}
	return hooks.Started(p)
}

// suspend follows a stop of the command.
func (p *Process) suspend(hooks Hooks) {
	if hooks.Suspended != nil {
		hooks.Suspended()
	}
	_ = p.SignalGroup(syscall.SIGCONT) // the command may have ended
}

// Detaches reports whether this is a session that [Client.Attach] has joined, which goes on without its client.
func (p *Process) Detaches() bool { return p.detach != nil }

// HangUp says that the user's terminal is gone. After [Client.Attach] that detaches. Otherwise the command's terminal
// hangs up too: it gets SIGHUP, its reads end, and its writes fail.
func (p *Process) HangUp() error {
	switch {
	case p.Detaches():
		p.detach()
		return nil
	case p.pty == nil:
		return errNoTerminal
	}
	return p.pty.Close()
}

var errNoTerminal = errors.New("the command has no terminal; give it one with Command.Terminal")

// Signal sends a signal to the command.
func (p *Process) Signal(signal syscall.Signal) error { return p.send(api.Input{Signal: int(signal)}) }

// SignalGroup sends a signal to the command's whole process group, as a terminal does.
func (p *Process) SignalGroup(signal syscall.Signal) error {
	return p.send(api.Input{Signal: int(signal), Group: true})
}

func (p *Process) send(input api.Input) error {
	if p.conn == nil {
		return ErrNotRunning
	}
	return withKind(ErrNotRunning, api.Send(p.conn, input))
}

// Resize sets the size of the command's terminal.
func (p *Process) Resize(size WindowSize) error {
	if p.pty == nil {
		return errNoTerminal
	}
	p.resizing.Lock()
	defer p.resizing.Unlock()
	p.wanted = size
	return p.setSize(size)
}

// setSize leaves a session's size to its supervisor, which knows whether another client has taken over.
func (p *Process) setSize(size WindowSize) error {
	if p.Detaches() {
		return p.send(api.Input{Size: new(api.WindowSize(size))})
	}
	return descriptor.Use(p.pty, api.WindowSize(size).Set)
}

// takeSize is the first Resize of a session, which must come before any input. It reports whether the width has changed.
func (p *Process) takeSize(size WindowSize) (changed bool) {
	p.wanted = size
	_ = descriptor.Use(p.pty, func(fd int) error { // the command may have ended
		before, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ)
		changed = err == nil && before.Col != size.Columns
		return api.WindowSize(size).Set(fd)
	})
	return changed
}

// Redraw has the program draw its screen again. Many in raw mode ignore SIGWINCH unless their width has changed, so for
// those it differs from that of the latest Resize until they have noticed.
func (p *Process) Redraw() {
	const noticedWithin, drawnWithin = time.Second, 30 * time.Millisecond
	p.resizing.Lock()
	defer p.resizing.Unlock()
	narrower := p.wanted
	if !p.RawMode() || narrower.Columns < 2 {
		_ = p.SignalGroup(syscall.SIGWINCH) // the command may have ended
		return
	}
	select {
	case <-p.drew:
	default:
	}
	narrower.Columns--
	_ = p.setSize(narrower)
	select {
	case <-p.drew:
		time.Sleep(drawnWithin)
	case <-time.After(noticedWithin):
	}
	_ = p.setSize(p.wanted)
}

// RawMode reports whether the command has switched its terminal's line editing off, as editors and other full-screen
// programs do. A line that is printed meanwhile would spoil their picture.
func (p *Process) RawMode() bool {
	var modes *unix.Termios
	err := descriptor.Use(p.pty, func(fd int) (err error) {
		modes, err = unix.IoctlGetTermios(fd, unix.TCGETS)
		return err
	})
	return err == nil && modes.Lflag&unix.ICANON == 0
}
