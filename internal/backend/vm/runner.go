package vm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/backend"
	"sbxd/internal/backend/container"
	"sbxd/internal/backend/vm/channel"
	"sbxd/internal/sys/descriptor"
	"sbxd/internal/sys/rpc"
	"sbxd/runtime"
)

const signalled = 128 // plus the signal's number is the status of a program that it ended

// NewStreams makes the host's streams. The guest makes its own, and the worker copies between them.
func (m *machine) NewStreams(terminal *runtime.Terminal, _ container.Privilege) (*runtime.Streams, error) {
	streams, err := m.base.Holder.NewStreams(terminal)
	if err != nil || terminal == nil {
		return streams, err
	}
	if err := passThrough(streams.PTY, true); err != nil {
		streams.Close()
		return nil, err
	}
	return streams, nil
}

func (m *machine) run(run channel.Run, streams *runtime.Streams) (*runtime.Process, error) {
	if streams.PTY != nil {
		err := descriptor.Use(streams.PTY, func(fd int) error {
			size, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ)
			if err == nil {
				run.Terminal = &runtime.Terminal{Rows: size.Row, Columns: size.Col, Stderr: streams.Stderr == nil}
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return runtime.Delegate(streams, func(files ...*os.File) error {
		_, err := runCall.Call(context.Background(), m.worker.Conn, run, files...)
		return m.worker.Explain(err)
	})
}

func (m *machine) Exec(command runtime.Command, streams *runtime.Streams, as container.Privilege) (backend.Process, error) {
	run := channel.Run{Command: command}
	if as == container.AsUser {
		run.User = m.base.Plan.User.Owner
	}
	return container.Started(m.run(run, streams))
}

func (m *machine) Start(command runtime.Command, streams *runtime.Streams) (backend.Process, error) {
	process, err := m.run(channel.Run{Command: command, User: m.base.Plan.User.Owner, First: true}, streams)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.first = process
	return firstProcess{process, m}, nil
}

// firstProcess is the command with which the VM ends.
type firstProcess struct {
	*runtime.Process
	machine *machine
}

// Wait does not take the guest's word that nothing runs any more.
func (p firstProcess) Wait() int {
	status := p.Process.Wait()
	if p.machine.stop(); p.machine.Failure() != nil {
		return api.ExitFailure
	}
	return status
}

// Kill gives the guest a moment to write out what it has.
func (m *machine) Kill() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.first == nil {
		m.stop()
		return
	}
	go m.first.Signal(syscall.SIGKILL, true) // a guest can make this wait
	time.AfterFunc(2*time.Second, m.stop)
}

func (m *machine) Dial(ctx context.Context, port uint16) (backend.Stream, error) {
	ours, theirs, err := rpc.Pair()
	if err != nil {
		return nil, err
	}
	defer closeAll(ours, theirs)
	// The number of calls under way is bounded, so the worker answers before the guest does.
	if _, err := dialCall.Call(ctx, m.worker.Conn, port, theirs); err != nil {
		return nil, err
	}
	theirs.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		return nil, errors.Join(errors.New("nothing answers inside"), conn.Close())
	}
	return conn.(*net.UnixConn), nil
}

// OOMKills is the guest's word.
func (m *machine) OOMKills() uint64 {
	kills, err := oomKillsCall.Call(context.Background(), m.worker.Conn, rpc.None{})
	if err != nil {
		<-m.ended
		return m.lastOOMKills
	}
	return kills
}

func (m *machine) Failure() error {
	<-m.ended
	return m.failure
}

// watch ends the whole VM when any part of it ends, and then the worker, whose end ends every command.
func (m *machine) watch() {
	defer close(m.ended)
	var why string
	select {
	case <-m.stopping:
	case <-m.jails[qemu].ended:
	case <-m.jails[virtiofsd].ended:
	case why = <-m.lost:
	case <-m.worker.Done():
	}
	var first *program
	asked := isClosed(m.stopping)
	if !asked {
		first = m.firstToFail()
	}
	for _, j := range m.jails {
		j.container.Kill()
		<-j.ended
	}
	var err error
	if m.lastOOMKills, err = oomKillsCall.Call(context.Background(), m.worker.Conn, rpc.None{}); err != nil {
		m.failure = fmt.Errorf("the VM failed: %w", m.worker.Explain(err))
	} else if !asked {
		m.failure = m.explain(first, why)
	}
	m.worker.Kill()
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// firstToFail returns nil if both programs go on. Each may take the other with it, and on a busy host QEMU's
// sockets close long before its end is known, so it waits for that.
func (m *machine) firstToFail() *program {
	const patience = 10 * time.Second
	q, v := m.jails[qemu], m.jails[virtiofsd]
	virtiofsdWasKilled := func() bool { return isClosed(v.ended) && v.status > signalled }
	if !virtiofsdWasKilled() {
		select {
		case <-q.ended:
		case <-m.stopping: // a guest that hangs up gains no time
		case <-m.worker.Done():
		case <-time.After(patience):
		}
	}
	switch {
	case virtiofsdWasKilled() || isClosed(v.ended) && !isClosed(q.ended):
		return new(virtiofsd)
	case isClosed(q.ended):
		return new(qemu)
	}
	return nil
}

func (m *machine) explain(p *program, why string) error {
	if p == nil {
		return fmt.Errorf("the VM was ended, because sbxd lost touch with its init: %s", audit.Printable(why))
	}
	j := m.jails[*p]
	words, _ := lastWordsCall.Call(context.Background(), m.worker.Conn, *p) // the worker may be gone
	if words != "" {
		words = ": " + audit.Printable(words)
	}
	switch {
	case j.container.OutOfMemory():
		return fmt.Errorf("the VM failed: %s was killed for want of memory on the host", *p)
	case j.status > signalled:
		return fmt.Errorf("the VM failed: %s was killed by %s", *p, unix.SignalName(syscall.Signal(j.status-signalled)))
	case *p == qemu && j.status == 0:
		return fmt.Errorf("the VM failed: its kernel stopped%s", words)
	}
	return fmt.Errorf("the VM failed: %s ended with status %d%s", *p, j.status, words)
}
