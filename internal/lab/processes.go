package lab

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
)

// listenerAt returns the process that listens at a socket of the lab's installation.
func listenerAt(socket string) (pid int, err error) {
	conn, err := api.Dial(socket)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	peer, err := conn.Peer()
	if err != nil {
		return 0, err
	}
	return int(peer.Pid), nil
}

// Service returns the process id of the lab's service.
func (l *Lab) Service() (int, error) { return listenerAt(l.Paths.Socket) }

// Serve starts a service that stays when it is idle, as an installed one does. It writes its errors to log.
func (l *Lab) Serve(log *os.File) (pid int, err error) {
	cmd := l.Sbxd("serve").Cmd // it is no client, to be killed before the sandboxes are gone
	cmd.Stderr = log
	if err := l.OnHost(cmd.Start); err != nil {
		return 0, err
	}
	go cmd.Wait() //nolint:errcheck // It is only reaped.
	return cmd.Process.Pid, Eventually(func() error { _, err := l.Service(); return err })
}

// Supervisor returns the process id of the supervisor of the sandbox id.
func (l *Lab) Supervisor(id string) (int, error) { return listenerAt(l.Paths.ControlSocket(id)) }

// Freeze stops the processes with SIGSTOP, and returns when every thread has stopped.
func Freeze(pids ...int) (thaw func(), err error) {
	thaw = func() {
		for _, pid := range pids {
			_ = unix.Kill(pid, unix.SIGCONT) // it may have been killed meanwhile
		}
	}
	for _, pid := range pids {
		if err := errors.Join(unix.Kill(pid, unix.SIGSTOP), Eventually(func() error { return checkStopped(pid) })); err != nil {
			thaw()
			return nil, err
		}
	}
	return thaw, nil
}

func checkStopped(pid int) error {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	for _, thread := range threads {
		if status, err := os.ReadFile(thread); err == nil && !bytes.Contains(status, []byte("\nState:\tT")) {
			return fmt.Errorf("process %d is still running", pid)
		}
	}
	return err
}

// Settle waits until every sandbox has been cleaned up.
func (l *Lab) Settle() error {
	return Eventually(func() error {
		if live, _ := os.ReadDir(l.Paths.Live()); len(live) > 0 { // with no directory, there never was one
			log, _ := os.ReadFile(l.Paths.Log())
			return fmt.Errorf("the sandbox %s was not cleaned up; the service says: %s", live[0].Name(), log)
		}
		return nil
	})
}

// StopService ends the service, if one is running, once its sandboxes are gone.
func (l *Lab) StopService() error {
	if err := l.Settle(); err != nil {
		return err
	}
	pid, err := l.Service()
	if err != nil {
		return nil //nolint:nilerr // None is running.
	}
	_ = unix.Kill(pid, unix.SIGTERM) // it may be leaving by itself
	return Eventually(func() error {
		if _, err := os.Stat(l.Paths.Socket); err == nil {
			return errors.New("the service did not stop")
		}
		return nil
	})
}

// KillClients kills the commands that are still running, which ends their sandboxes, and stops those that are detached.
func (l *Lab) KillClients() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, client := range l.clients {
		_ = client.Process.Kill() // most have ended
	}
	live, _ := os.ReadDir(l.Paths.Live()) // with no directory, there never was one
	for _, sandbox := range live {
		if pid, err := l.Supervisor(sandbox.Name()); err == nil {
			_ = unix.Kill(pid, unix.SIGTERM) // it may be leaving by itself
		}
	}
}
