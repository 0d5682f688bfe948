package lab

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/sys/cgroup"
	"sbxd/internal/sys/lazy"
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

// AwaitCleanUp waits until every sandbox has been cleaned up.
func (l *Lab) AwaitCleanUp() error {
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
	if err := l.AwaitCleanUp(); err != nil {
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

// NetworkWorker returns the process id of the network worker of the sandbox id, once that has sent something.
func (l *Lab) NetworkWorker(id string) (int, error) {
	procs, err := os.ReadFile(filepath.Join(cgroupDir(id), "network", "cgroup.procs"))
	if err != nil {
		return 0, fmt.Errorf("the sandbox has no network worker: %w", err)
	}
	return strconv.Atoi(strings.TrimSpace(string(procs)))
}

// cgroupDir returns the sandbox's directory in the cgroup v2 hierarchy.
func cgroupDir(id string) string { return cgroup.Dir(cgroup.Of(id)) }

// Unconfined lists the ways in which a process is root, or could act like it. A worker has none.
func Unconfined(pid int) (ways []string, err error) {
	root, err := os.ReadDir(fmt.Sprintf("/proc/%d/root", pid))
	if len(root) > 0 {
		ways = append(ways, "its root directory is not empty")
	}
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid)) // the pattern is valid
	for _, thread := range threads {
		status, _ := os.ReadFile(thread) // it may have ended
		for line := range strings.Lines(string(status)) {
			name, value, _ := strings.Cut(line, ":")
			fields := strings.Fields(value)
			isRoot := (name == "Uid" || name == "Gid" || name == "Groups") && slices.Contains(fields, "0")
			hasCapability := (name == "CapPrm" || name == "CapEff" || name == "CapAmb") && strings.Trim(fields[0], "0") != ""
			unfiltered := name == "Seccomp" && fields[0] != "2" || name == "NoNewPrivs" && fields[0] != "1"
			if way := name + " is " + strings.Join(fields, " "); (isRoot || hasCapability || unfiltered) && !slices.Contains(ways, way) {
				ways = append(ways, way)
			}
		}
	}
	return ways, err
}

// RelayHolders returns the processes of sbxd that hold a connection from the sandbox id to its relay or resolver.
func (l *Lab) RelayHolders(id string) (pids []int, err error) {
	// A sandbox with a network stack of its own has its listeners where the holder of its root is.
	workload, err := os.ReadFile(filepath.Join(cgroupDir(id), "root", "cgroup.procs"))
	if err != nil {
		workload, err = os.ReadFile(filepath.Join(cgroupDir(id), "workload", "cgroup.procs"))
	}
	if err != nil {
		return nil, err
	}
	first, _, _ := strings.Cut(string(workload), "\n")
	table, err := os.ReadFile("/proc/" + first + "/net/tcp")
	if err != nil {
		return nil, err
	}
	sockets := map[string]bool{}
	for _, m := range acceptedByUs().FindAllSubmatch(table, -1) {
		sockets["socket:["+string(m[1])+"]"] = true
	}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*") // the pattern is valid
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); sockets[target] {
			pid, _ := strconv.Atoi(strings.Split(descriptor, "/")[2]) // the pattern made it a number
			pids = append(pids, pid)
		}
	}
	return slices.Compact(pids), nil
}

// acceptedByUs finds the inode of each established socket at port 1, 2 or 443 in /proc/net/tcp.
var acceptedByUs = lazy.Regexp(`(?m)^ *\d+: (?:0100007F:000[12]|\w+:01BB) \S+ 01(?: +\S+){5} +(\d+)`)
