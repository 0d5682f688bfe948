package runtime

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// A command in a VM has a Process on both sides. The guest's is from Machine.Exec, and the host's from Delegate.

// Machine runs commands as a container does, but in the namespaces of the calling process, which must be root.
// That process must reap its children.
type Machine struct {
	Cgroup *os.File // the cgroup v2 directory for the commands
}

// NewStreams makes the streams for a command of the user's. terminal is nil for pipes.
func (Machine) NewStreams(terminal *Terminal, user Owner) (*Streams, error) {
	terminals, err := os.OpenFile("/dev/pts", unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer terminals.Close()
	return newStreams(terminals, terminal, user)
}

// Exec runs a command as the user.
func (m Machine) Exec(command Command, streams *Streams, user Owner) (*Process, error) {
	defer streams.closeInside()
	control, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	_, err = syscall.ForkExec(selfExe, []string{"sbxd", argTend}, &syscall.ProcAttr{
		Dir: "/", Files: []uintptr{0, 1, 2, theirs.Fd()},
		Sys: &syscall.SysProcAttr{
			Credential:  &syscall.Credential{Uid: uint32(user.UID), Gid: uint32(user.GID)},
			UseCgroupFD: true, CgroupFD: int(m.Cgroup.Fd()),
		},
	})
	theirs.Close()
	if err == nil {
		err = sendCommand(control, noFilter, command, streams)
	}
	if err == nil {
		_, err = control.Read(make([]byte, 1))
	}
	if err != nil {
		control.Close()
		return nil, fmt.Errorf("start the command, which needs room below --pids and --memory: %w", err)
	}
	return newProcess(control, nil), nil
}

// Delegate returns a Process for a command that another process sees to. send must pass that process the files: the
// command's three streams, and last a socket for a Tender.
func Delegate(streams *Streams, send func(files ...*os.File) error) (*Process, error) {
	defer streams.closeInside()
	control, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err := send(streams.inside[0], streams.inside[1], streams.inside[2], theirs); err != nil {
		return nil, errors.Join(err, control.Close())
	}
	return newProcess(control, nil), nil
}

// Tender is the other end of a Process from Delegate.
type Tender struct{ Socket io.ReadWriter }

// NextSignal waits for a call of Process.Signal.
func (t Tender) NextSignal() (signal syscall.Signal, group bool, err error) {
	var value int32
	err = binary.Read(t.Socket, binary.NativeEndian, &value)
	return syscall.Signal(max(value, -value)), value < 0, err
}

// Stopped reports that a signal has stopped the command.
func (t Tender) Stopped(signal syscall.Signal) error {
	return binary.Write(t.Socket, binary.NativeEndian, -int32(signal))
}

// Exited ends Process.Wait.
func (t Tender) Exited(status uint8) error {
	return binary.Write(t.Socket, binary.NativeEndian, int32(status))
}
