package runtime

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Command is what to run in a container.
type Command struct {
	Args     []string
	Env      []string // not nil; of two with one name, the later counts
	Dir      string
	NotFound string // added to the error if there is no such program
	// OnStart are shell commands that run first, with no input, and with Args[0] as $1. If one fails, Args does not run.
	OnStart []string
}

// describe returns a file with the command, as init.c reads it.
func (c Command) describe() (*os.File, error) {
	var text []byte
	for _, list := range [][]string{{c.Dir}, {c.NotFound}, c.OnStart, c.Args, (&exec.Cmd{Env: c.Env}).Environ()} {
		text = fmt.Appendln(text, len(list))
		for _, item := range list {
			if strings.Contains(item, "\x00") {
				return nil, errors.New("an argument or a variable holds a NUL byte")
			}
			text = append(append(text, item...), 0)
		}
	}
	fd, err := unix.MemfdCreate("command", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	f := os.NewFile(uintptr(fd), "command")
	if _, err := f.Write(text); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Process is a command that has been started.
type Process struct {
	control *net.UnixConn
	ended   <-chan struct{} // of the container, if this is its first command
	entered *atomic.Bool    // likewise

	stops      chan syscall.Signal
	watched    atomic.Bool // Stops has been called
	closeStops sync.Once
}

func newProcess(control *net.UnixConn, ended <-chan struct{}) *Process {
	return &Process{control: control, ended: ended, stops: make(chan syscall.Signal, 1)}
}

func socketPair() (ours *net.UnixConn, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	file, theirs := os.NewFile(uintptr(pair[0]), "control"), os.NewFile(uintptr(pair[1]), "control")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

// Start runs the container's first command, with which it ends. It closes our copies of the command's ends of the streams.
func (c *Container) Start(command Command, streams *Streams) (*Process, error) {
	defer streams.closeInside()
	filter, err := c.filter()
	if err != nil {
		return nil, err
	}
	if c.hasEngine.Load() {
		filter = noFilter
	}
	first := newProcess(c.control, c.ended)
	first.entered = &c.entered
	err = sendCommand(c.control, filter, command, streams)
	if err == nil && c.entered.Load() {
		_ = c.announceRoot() // the command may have ended already
	}
	return first, err
}

// Exec is Start for a further command.
func (c *Container) Exec(command Command, streams *Streams) (*Process, error) {
	defer streams.closeInside()
	control, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	noSignal := make([]byte, 4)
	if err := sendCommand(c.control, noSignal, command, streams, int(theirs.Fd())); err != nil {
		return nil, errors.Join(err, control.Close())
	}
	return newProcess(control, nil), nil
}

// noFilter is a first packet that is too short to hold one.
var noFilter = []byte{0}

func sendCommand(control *net.UnixConn, packet []byte, command Command, streams *Streams, more ...int) error {
	description, err := command.describe()
	if err != nil {
		return err
	}
	defer description.Close()
	inside := streams.inside
	files := []int{int(inside[0].Fd()), int(inside[1].Fd()), int(inside[2].Fd()), int(description.Fd())}
	if _, _, err := control.WriteMsgUnix(packet, unix.UnixRights(append(files, more...)...), nil); err != nil {
		return fmt.Errorf("start the command: %w", err)
	}
	return nil
}

// Signal sends sig to the command, or to its whole process group as a terminal does. It ignores what is no signal.
// It gives up after a second, since a guest or an engine can stop the reader, and whoever called may be about to kill that.
func (p *Process) Signal(sig syscall.Signal, group bool) {
	const lastSignal = 64
	if sig < 1 || sig > lastSignal {
		return
	}
	if group {
		sig = -sig
	}
	packet := binary.NativeEndian.AppendUint32(nil, uint32(sig))
	raw, err := p.control.SyscallConn()
	for full, deadline := err == nil, time.Now().Add(time.Second); full && time.Now().Before(deadline); {
		full = false
		_ = raw.Control(func(fd uintptr) { // any other failure means that the command has ended
			full = errors.Is(unix.Send(int(fd), packet, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL), unix.EAGAIN)
		})
		if full {
			time.Sleep(5 * time.Millisecond)
		}
	}
}

// Stops yields the signal whenever a command with a terminal stops during Wait, and is closed at the end of that.
// Such a command stays stopped until it gets SIGCONT. If Stops is not called before Wait, only SIGSTOP stops a command.
func (p *Process) Stops() <-chan syscall.Signal {
	p.watched.Store(true)
	return p.stops
}

// readStatus passes on the stops that come before the exit status.
func (p *Process) readStatus() (int32, error) {
	for {
		var status int32
		if err := binary.Read(p.control, binary.NativeEndian, &status); err != nil {
			return 128 + int32(unix.SIGKILL), err
		}
		if status >= 0 {
			return status, nil
		}
		signal := syscall.Signal(-status)
		if !p.watched.Load() && signal != syscall.SIGSTOP {
			p.Signal(syscall.SIGCONT, true)
			continue
		}
		select {
		case p.stops <- signal:
		default: // one is waiting already
		}
	}
}

// Wait returns the exit status, 128+N for signal N. After the first command, no process of the workload is left by then.
func (p *Process) Wait() int {
	status, err := p.readStatus()
	p.closeStops.Do(func() { close(p.stops) })
	if p.ended == nil {
		p.control.Close()
	} else if err != nil || p.entered.Load() {
		<-p.ended
	}
	return int(status)
}
