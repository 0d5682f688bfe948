package vm

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"sbxd/internal/backend/vm/channel"
	"sbxd/internal/sys/descriptor"
	"sbxd/internal/sys/rpc"
	"sbxd/runtime"
)

// tender is the worker's side of one command. To the supervisor and the client, it looks like a command in a container.
type tender struct {
	runtime.Tender
	ch      ssh.Channel
	streams [3]*os.File // by channel.Stream

	mu       sync.Mutex
	terminal *runtime.Terminal // with the size that the guest knows of; nil for pipes
}

// run does not end a command that the guest has not reported on. The supervisor does, once it knows why the VM failed.
func (s *server) run(run channel.Run, files []*os.File) {
	t := &tender{Tender: runtime.Tender{Socket: files[3]}, streams: [3]*os.File(files), terminal: run.Terminal}
	var requests <-chan *ssh.Request
	var err error
	if t.ch, requests, err = s.guest.Load().OpenChannel(channel.Command, nil); err == nil {
		go ssh.DiscardRequests(requests)
		err = channel.Send(t.ch, run)
	}
	if err == nil {
		done := make(chan struct{})
		go t.passSignals()
		go t.passInput()
		if run.Terminal != nil {
			go t.followSize(done)
		}
		err = t.passReports(s)
		close(done)
	}
	if err != nil {
		s.lose(err)
	}
	closeAll(files...)
}

func (t *tender) control(c channel.Control) {
	payload, _ := rpc.Marshal(c)                                    // it is plain data
	_, _ = t.ch.SendRequest(channel.ControlRequest, false, payload) // the command may have ended
}

func (t *tender) passSignals() {
	for {
		signal, group, err := t.NextSignal()
		if err != nil {
			return
		}
		t.passSize()
		t.control(channel.Control{Signal: signal, Group: group})
	}
}

func (t *tender) passInput() {
	input := t.streams[channel.Input]
	for buffer := make([]byte, channel.MaxData); ; {
		n, err := input.Read(buffer)
		if t.terminal != nil && errors.Is(err, io.EOF) {
			n, err = t.endOfFileKey(buffer)
		}
		if err != nil {
			break
		}
		t.passSize()
		if _, err := t.ch.Write(buffer[:n]); err != nil {
			return
		}
	}
	if t.terminal != nil {
		t.control(channel.Control{Closed: new(channel.Input)})
	} else {
		_ = t.ch.CloseWrite() // the command may have ended
	}
}

// endOfFileKey gives back the one key that a terminal from passThrough still takes out. After a hangup, it fails.
func (t *tender) endOfFileKey(buffer []byte) (int, error) {
	return 1, descriptor.Use(t.streams[channel.Input], func(fd int) error {
		modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		if err == nil {
			buffer[0] = modes.Cc[unix.VEOF]
		}
		return err
	})
}

// passThrough has a terminal pass every byte as it is, since the guest's terminal does the work. Its flag for line
// editing only tells clients what that one does.
func passThrough(terminal *os.File, lineEditing bool) error {
	return descriptor.Use(terminal, func(fd int) error {
		modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		if err != nil {
			return err
		}
		modes.Iflag, modes.Oflag, modes.Lflag = 0, 0, unix.EXTPROC
		if lineEditing {
			modes.Lflag |= unix.ICANON
		}
		return unix.IoctlSetTermios(fd, unix.TCSETS, modes)
	})
}

// followSize has to look, because only the processes of a terminal's session get SIGWINCH.
func (t *tender) followSize(done <-chan struct{}) {
	for ticks := time.Tick(50 * time.Millisecond); ; t.passSize() {
		select {
		case <-done:
			return
		case <-ticks:
		}
	}
}

func (t *tender) passSize() {
	if t.terminal == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = descriptor.Use(t.streams[channel.Input], func(fd int) error { // it may have hung up
		size, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ)
		if err == nil && (size.Row != t.terminal.Rows || size.Col != t.terminal.Columns) {
			t.terminal.Rows, t.terminal.Columns = size.Row, size.Col
			t.control(channel.Control{Size: t.terminal})
		}
		return err
	})
}

// passReports returns when the guest has closed the channel, which it must not do before the command's end.
func (t *tender) passReports(s *server) error {
	defer t.ch.Close()
	for exited := false; ; {
		r, err := channel.Receive[channel.Report](t.ch, 2*channel.MaxData)
		switch {
		case exited && errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case r.Stream > channel.Errors || r.Stream == channel.Input && r.Data != nil || r.Stopped < 0 || r.Stopped > unix.SIGTTOU:
			return errors.New("a report that no command could cause")
		case r.Exit != nil:
			s.oomKills.Store(r.Exit.OOMKills)
			exited, _ = true, t.Exited(r.Exit.Status) // the supervisor may have stopped waiting
		case r.Stopped != 0:
			_ = t.Stopped(r.Stopped) // likewise
		case r.Closed && t.terminal != nil && r.Stream == channel.Output:
			closeAll(t.streams[channel.Input], t.streams[channel.Output])
		case r.Closed:
			t.streams[r.Stream].Close()
		default:
			t.write(r)
		}
	}
}

func (t *tender) write(r channel.Report) {
	if r.LineEditing != nil && t.terminal != nil {
		_ = passThrough(t.streams[channel.Output], *r.LineEditing) // the write fails too
	}
	if _, err := t.streams[r.Stream].Write(r.Data); err != nil {
		t.control(channel.Control{Closed: &r.Stream})
	}
}
