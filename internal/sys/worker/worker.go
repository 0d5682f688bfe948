// Package worker runs the parts of sbxd that read what a workload wrote, in processes that are not root.
//
// A worker is this binary, started again with Command and the name of its Role. Before it serves its first call it has
// an Identity, an empty or read-only root, a seccomp filter, and a limit on its memory. It speaks package rpc to the process
// that started it, gets its files as descriptors, and ends when that process does.
package worker

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"

	"sbxd/internal/sys/cgroup"
	"sbxd/internal/sys/rpc"
	"sbxd/internal/sys/selfexe"
	"sbxd/runtime"
)

// Command is the first argument with which the binary becomes a worker.
const Command = "__worker"

// Role is a kind of worker. Main must be told of each.
type Role struct {
	Name     string // it also names the worker's cgroup, so workers of one role and sandbox share their memory
	Memory   int64
	Syscalls []Syscall // those that it needs beyond what Go's runtime does
	HostRoot bool      // it keeps the host's root directory, which is only for a role that reads nothing of a workload's

	// Serve runs in the worker, once that is confined, and returns the methods that it offers.
	Serve func(parent *rpc.Conn) rpc.Handlers
	// Prepare, if set, runs in the worker while it can still read the host's files.
	Prepare func()
}

// Config describes one worker.
type Config struct {
	Identity   Identity
	Root       *os.File       // a ReadOnlyMount to be its root directory, in place of an empty one
	Cgroup     runtime.Cgroup // of the sandbox that it works for
	Handlers   rpc.Handlers   // the calls that the worker may make
	MaxMessage int            // bounds what it can make this process decode
}

// Process is a worker that has been started.
type Process struct {
	*rpc.Conn
	cmd   *exec.Cmd
	ended chan struct{}
	err   error // set before ended is closed
}

// The descriptors that a worker starts with.
const connFD, rootFD = 3, 4

// settings are a worker's standard input.
type settings struct {
	Identity    Identity
	LimitMemory bool // no cgroup does
}

// passedEnv is all that a worker gets of this process's environment.
var passedEnv = []string{"SSL_CERT_FILE", "SSL_CERT_DIR"}

// Start starts a worker, without waiting for it to be ready. Calls can be made at once.
func (r *Role) Start(config Config) (*Process, error) {
	p, err := r.start(config)
	if err != nil {
		return nil, fmt.Errorf("start the %s worker: %w", r.Name, err)
	}
	return p, nil
}

func (r *Role) start(config Config) (*Process, error) {
	leaf, err := cgroup.New(config.Cgroup, r.Name, r.Memory)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := rpc.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	conn, err := rpc.Open(ours, config.MaxMessage)
	if err != nil {
		return nil, err
	}
	p := &Process{Conn: conn, ended: make(chan struct{})}
	earlierKills := leaf.OOMKills()
	if p.cmd, err = r.spawn(config, leaf, theirs); err != nil {
		conn.Close()
		return nil, err
	}
	go func() {
		defer close(p.ended)
		p.err = conn.Serve(config.Handlers)
		_ = p.cmd.Process.Kill() // most have ended
		exit := p.cmd.Wait()
		switch {
		case leaf.OOMKills() > earlierKills:
			p.err = fmt.Errorf("the %s worker reached its limit of %s of memory", r.Name, units.BytesSize(float64(r.Memory)))
		case errors.Is(p.err, rpc.ErrClosed) && exit != nil:
			p.err = fmt.Errorf("the %s worker ended: %w", r.Name, exit)
		default:
			p.err = fmt.Errorf("the %s worker ended: %w", r.Name, p.err)
		}
	}()
	return p, nil
}

func (r *Role) spawn(config Config, leaf *cgroup.Leaf, conn *os.File) (*exec.Cmd, error) {
	id, root := config.Identity, config.Root
	input, err := json.Marshal(settings{id, !leaf.LimitsMemory()})
	if err != nil {
		return nil, err
	}
	if root == nil {
		if root, err = emptyDirectory(); err != nil {
			return nil, err
		}
		defer root.Close()
	}
	cmd := exec.Command(selfexe.Path, Command, r.Name)
	cmd.Args[0], cmd.Dir, cmd.SysProcAttr = "sbxd", "/", id.attributes()
	cmd.Stdin, cmd.Stderr, cmd.ExtraFiles = bytes.NewReader(input), os.Stderr, []*os.File{conn, root}
	cmd.Env = []string{"GOMEMLIMIT=" + strconv.FormatInt(r.Memory/4*3, 10), "GORACE=atexit_sleep_ms=0"}
	for _, name := range passedEnv {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	start := func() error { return leaf.Start(cmd, nil) }
	if id.Capabilities != nil {
		return cmd, selfexe.Start(cmd, start)
	}
	return cmd, start()
}

// emptyDirectory returns a read-only filesystem that is mounted nowhere.
func emptyDirectory() (*os.File, error) {
	filesystem, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("fsopen tmpfs", err)
	}
	defer unix.Close(filesystem)
	if err := unix.FsconfigCreate(filesystem); err != nil {
		return nil, os.NewSyscallError("create a tmpfs", err)
	}
	mount, err := unix.Fsmount(filesystem, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY)
	if err != nil {
		return nil, os.NewSyscallError("fsmount", err)
	}
	return os.NewFile(uintptr(mount), "empty"), nil
}

// Done is closed when the worker has ended, and everything that it sent has been handled.
func (p *Process) Done() <-chan struct{} { return p.ended }

// Err waits for the worker's end, and returns its cause.
func (p *Process) Err() error {
	<-p.ended
	return p.err
}

// Explain returns the error of a call, or why the worker ended if that is what made the call fail.
func (p *Process) Explain(err error) error {
	if errors.Is(err, rpc.ErrClosed) {
		return p.Err()
	}
	return err
}

// Kill kills the worker, without waiting for that. What it has sent is still handled.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended
}

// Close kills the worker, and waits for that.
func (p *Process) Close() error {
	p.Kill()
	<-p.ended
	return nil
}
