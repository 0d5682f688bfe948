package runtime

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/opencontainers/runc/libcontainer"
	"github.com/opencontainers/runc/libcontainer/configs"
)

// rootIsInside is the packet that tells init of processes that it cannot kill. It is ROOT_IS_INSIDE in init.c.
const rootIsInside int32 = math.MaxInt32

// NewRootStreams is NewStreams for ExecAsRoot. The container's user cannot open them.
func (c *Container) NewRootStreams(terminal *Terminal) (*Streams, error) {
	return newStreams(c.terminals, terminal, Owner{}.OnHost())
}

// ExecAsRoot is Exec as the sandbox's root, with the capabilities that installing packages takes.
//
// The command does not descend from init, which has no privilege to pass on. A process enters the container from
// outside, and runs the command as init would. So nothing in the container has root's rights until they are asked for,
// and no socket leads to them.
func (c *Container) ExecAsRoot(command Command, streams *Streams) (*Process, error) {
	if c.spec.User.UID == 0 {
		return c.Exec(command, streams)
	}
	if err := c.announceRoot(); err != nil {
		streams.closeInside()
		return nil, err
	}
	return c.execEntering(command, streams, c.spec.capabilities())
}

// adminCapabilities are those of a container engine. They apply only to the container's own namespaces.
var adminCapabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH", "CAP_FOWNER", "CAP_FSETID", "CAP_IPC_LOCK", "CAP_KILL",
	"CAP_MKNOD", "CAP_NET_ADMIN", "CAP_NET_BIND_SERVICE", "CAP_NET_RAW", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID",
	"CAP_SYS_ADMIN", "CAP_SYS_CHROOT", "CAP_SYS_NICE", "CAP_SYS_PTRACE", "CAP_SYS_RESOURCE",
}

// ExecAsAdmin is ExecAsRoot for a container engine, and comes once, before Start. The engine can change the container's
// mounts. So the container must be Nested, and be on a root from Root.On, whose own mounts are locked.
func (c *Container) ExecAsAdmin(command Command, streams *Streams) (*Process, error) {
	if err := c.filterInit(); err != nil {
		streams.closeInside()
		return nil, fmt.Errorf("give init its seccomp filter: %w", err)
	}
	defer c.hasEngine.Store(true)
	return c.execEntering(command, streams, adminCapabilities)
}

// filterInit has init load its filter ahead of Start. An engine can trace init, and could make any system call as that.
func (c *Container) filterInit() error {
	filter, err := c.filter()
	if err != nil {
		return err
	}
	if _, err := c.control.Write(filter); err != nil {
		return err
	}
	if n, err := c.control.Read(make([]byte, 4)); n != 1 { // more is an exit status
		return cmp.Or(err, errors.New("the kernel needs CONFIG_SECCOMP_FILTER"))
	}
	return nil
}

// announceRoot tells init, which must have been started, of processes that it cannot kill.
func (c *Container) announceRoot() error {
	if err := binary.Write(c.control, binary.NativeEndian, rootIsInside); err != nil {
		return fmt.Errorf("start the command: %w", err)
	}
	return nil
}

func (c *Container) execEntering(command Command, streams *Streams, capabilities []string) (*Process, error) {
	defer streams.closeInside()
	filter, err := c.filter()
	if err != nil {
		return nil, err
	}
	c.entered.Store(true)
	control, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	err = errors.Join(c.enter(theirs, capabilities), theirs.Close())
	if err == nil {
		err = sendCommand(control, filter, command, streams)
	}
	if err == nil {
		_, err = control.Read(make([]byte, 1))
	}
	if err != nil {
		control.Close()
		return nil, fmt.Errorf("enter the sandbox as its root, which needs room below --pids and --memory: %w", err)
	}
	return newProcess(control, nil), nil
}

func (c *Container) enter(control *os.File, all []string) error {
	// An engine, or an earlier command of root's, must not trace the process before it has its filter.
	self, err := c.entering.acquire()
	if err != nil {
		return err
	}
	process := &libcontainer.Process{
		Args: []string{"/proc/self/fd/4", argEnter}, Env: []string{"HOME=/"}, Cwd: "/", ExtraFiles: []*os.File{control, self},
		Capabilities: &configs.Capabilities{Bounding: all, Effective: all, Permitted: all},
	}
	if err := c.container.Start(process); err != nil {
		c.entering.release()
		return err
	}
	go func() {
		defer c.entering.release()
		_, _ = process.Wait() // The status comes over the socket. Until it is reaped, init cannot end.
	}()
	return nil
}
