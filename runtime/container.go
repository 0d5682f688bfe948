package runtime

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/manager"
	"github.com/opencontainers/runc/libcontainer"
	"github.com/opencontainers/runc/libcontainer/configs"
	"golang.org/x/sys/unix"
)

// Container is a sandbox's processes.
type Container struct {
	spec      Spec
	filter    func() ([]byte, error)
	container *libcontainer.Container
	cgroups   cgroups.Manager
	init      *os.Process
	control   *net.UnixConn // to init
	terminals *os.File      // its /dev/pts
	ended     chan struct{} // closed when init has been reaped
	entered   atomic.Bool   // by ExecAsRoot or ExecAsAdmin
	entering  sharedCopy    // the binary of the processes that enter
	hasEngine atomic.Bool   // ExecAsAdmin has been called, so init has its filter
}

// Create makes the container. Its init waits for Start.
func Create(spec Spec, root *Root) (*Container, error) { return CreateWithFiles(spec, root, nil) }

// FirstFile is the descriptor at which a container's commands find the first of the files that it was created with.
const FirstFile = 5

// CreateWithFiles is Create for a program that serves a sandbox, such as a hypervisor, and gets its devices and
// sockets as open files.
func CreateWithFiles(spec Spec, root *Root, files []*os.File) (_ *Container, err error) {
	if spec.Network != nil {
		if err := root.mountSysfs(spec.Network); err != nil {
			return nil, err
		}
	}
	config, err := spec.config(root)
	if err != nil {
		return nil, fmt.Errorf("describe the container: %w", err)
	}
	c := &Container{spec: spec, filter: sync.OnceValues(func() ([]byte, error) { return seccompFilter(spec) })}
	go c.filter() //nolint:errcheck // Start gets the result.
	if c.container, err = libcontainer.Create(filepath.Join(stage, "state"), spec.part(), config); err != nil {
		return nil, fmt.Errorf("create the container: %w", err)
	}
	if c.cgroups, err = manager.New(config.Cgroups); err == nil {
		err = c.startInit(files)
	}
	if err == nil && root.resumed {
		err = root.checkShares(c.init.Pid, spec.User)
	}
	if err == nil {
		// Set only now, the limits need not leave room for libcontainer's own threads and memory.
		if err = c.cgroups.Set(spec.Limits.resources()); err != nil {
			err = fmt.Errorf("set the limits (the kernel needs the pids, memory and cpu cgroup controllers): %w", err)
		}
	}
	if err != nil {
		return nil, errors.Join(err, c.Destroy())
	}
	return c, nil
}

const mostFiles = 1 << 19 // some programs close every possible descriptor

// OpenFilesLimit returns how many files a container's command can have open.
func OpenFilesLimit() (uint64, error) {
	var files unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files)
	return min(files.Max, mostFiles), err
}

func (c *Container) startInit(passed []*os.File) error {
	control, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer theirs.Close()
	c.control = control
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	process := &libcontainer.Process{
		Init: true, Args: []string{selfExe, argInit}, Env: []string{"HOME=/"}, Cwd: "/",
		UID: c.spec.User.UID, GID: c.spec.User.GID, ExtraFiles: append([]*os.File{theirs, theirs}, passed...), // init closes the second
		Rlimits: []configs.Rlimit{{Type: unix.RLIMIT_NOFILE, Soft: min(files.Max, mostFiles), Hard: files.Max}},
	}
	if private, err := copyOfSelf(readable); err != nil {
		return err
	} else if private != nil {
		defer private.Close()
		process.ExtraFiles[1], process.Args[0] = private, "/proc/self/fd/4"
	}
	if err := c.container.Start(process); err != nil {
		return fmt.Errorf("start the container: %w", err)
	}
	pid, err := process.Pid()
	if err != nil {
		return err
	}
	c.init, _ = os.FindProcess(pid) // it never fails on Linux
	c.ended = make(chan struct{})
	go func() {
		defer close(c.ended)
		_, _ = process.Wait() // the status comes over the socket
	}()
	if err := c.container.Exec(); err != nil {
		return fmt.Errorf("start the container's init: %w", err)
	}
	if _, err := c.control.Read(make([]byte, 1)); err != nil {
		return fmt.Errorf("the container's init did not start: %w", err)
	}
	// The path is safe to follow now, while nothing of the workload's has run.
	c.terminals, err = os.OpenFile(fmt.Sprintf("/proc/%d/root/dev/pts", pid), unix.O_PATH|unix.O_DIRECTORY, 0)
	return err
}

// CgroupPath returns the cgroup v2 directory of the container's processes.
func (c *Container) CgroupPath() string { return c.cgroups.Path("") }

// OpenNetwork opens the container's network namespace.
func (c *Container) OpenNetwork() (*os.File, error) {
	return os.Open(fmt.Sprintf("/proc/%d/ns/net", c.init.Pid))
}

// Kill ends every process of the container.
func (c *Container) Kill() {
	_ = c.init.Kill() // it fails only when they have ended
}

// OutOfMemory reports whether the kernel killed a process for the memory limit.
func (c *Container) OutOfMemory() bool { return c.OOMKills() > 0 }

// OOMKills counts the processes that the kernel killed for the memory limit.
func (c *Container) OOMKills() uint64 {
	n, _ := c.cgroups.OOMKillCount() // without a memory controller, there are none
	return n
}

// Destroy kills the container and removes the workload's cgroup.
func (c *Container) Destroy() error {
	if c.init != nil {
		c.Kill()
		<-c.ended
	}
	if c.control != nil {
		c.control.Close()
	}
	c.terminals.Close()
	return c.container.Destroy()
}
