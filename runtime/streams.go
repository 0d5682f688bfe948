package runtime

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Terminal asks for a pty as the command's input and output.
type Terminal struct {
	Rows, Columns uint16
	Stderr        bool // its errors go there too, not to a pipe
}

// Streams are the outer ends of a command's streams: three pipes, or a pty and perhaps a pipe for errors.
// The command never gets the caller's own terminal, into which it could type.
type Streams struct {
	PTY, Stdin, Stdout, Stderr *os.File
	inside                     [3]*os.File
}

// NewStreams makes the streams for Start or Exec. terminal is nil for pipes.
func (c *Container) NewStreams(terminal *Terminal) (*Streams, error) {
	return newStreams(c.terminals, terminal, c.spec.User.OnHost())
}

// newStreams takes a pty from the devpts at terminals.
func newStreams(terminals *os.File, terminal *Terminal, owner Owner) (s *Streams, err error) {
	s = &Streams{}
	if terminal != nil {
		err = s.openPTY(terminals, *terminal)
	} else if s.inside[0], s.Stdin, err = os.Pipe(); err == nil {
		s.Stdout, s.inside[1], err = os.Pipe()
	}
	if err == nil && s.inside[2] == nil {
		s.Stderr, s.inside[2], err = os.Pipe()
	}
	for _, f := range s.inside {
		if err == nil {
			err = f.Chown(owner.UID, -1) // or /dev/stdout could not be opened
		}
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("make the command's streams: %w", err)
	}
	return s, nil
}

// openPTY takes the pty from the container's own devpts, so that it has a name there.
func (s *Streams) openPTY(terminals *os.File, terminal Terminal) (err error) {
	if s.PTY, err = os.OpenFile(fmt.Sprintf("/proc/self/fd/%d/ptmx", terminals.Fd()), os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return err
	}
	master := int(s.PTY.Fd())
	if err := errors.Join(unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0),
		unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, &unix.Winsize{Row: terminal.Rows, Col: terminal.Columns})); err != nil {
		return err
	}
	fd, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
	if errno != 0 {
		return errno
	}
	peer := os.NewFile(fd, "pty")
	s.inside[0], s.inside[1] = peer, peer
	if terminal.Stderr {
		s.inside[2] = peer
	}
	modes, err := unix.IoctlGetTermios(int(fd), unix.TCGETS)
	if err != nil {
		return err
	}
	modes.Iflag |= unix.IUTF8 // so that backspace erases a whole character
	return unix.IoctlSetTermios(int(fd), unix.TCSETS, modes)
}

// Close closes all ends that are still open.
func (s *Streams) Close() { closeAll(s.PTY, s.Stdin, s.Stdout, s.Stderr); s.closeInside() }

func (s *Streams) closeInside() { closeAll(s.inside[:]...) }

func closeAll(files ...*os.File) {
	for _, f := range files {
		f.Close() // harmless on nil, and twice
	}
}
