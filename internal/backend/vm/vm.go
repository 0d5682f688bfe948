// Package vm is the back end that gives a sandbox a kernel of its own.
//
// Package container assembles the root as for any sandbox, and this one only runs commands on it. virtiofsd serves the
// root and QEMU runs the guest, each in a jail of its own (jail.go). The guest's packets come through a tap, and meet
// the sandbox's usual firewall. Its init is this binary (package guest), and only a worker reads what that says (worker.go).
package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	goruntime "runtime"
	"sync"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"sbxd/internal/audit"
	"sbxd/internal/backend/container"
	"sbxd/internal/backend/docker"
	"sbxd/internal/backend/vm/channel"
	"sbxd/internal/files/cache"
	"sbxd/internal/sandbox/notes"
	"sbxd/internal/sys/cgroup"
	"sbxd/internal/sys/descriptor"
	"sbxd/internal/sys/rpc"
	"sbxd/internal/sys/worker"
	"sbxd/runtime"
)

// machine is one VM. It implements container.Runner.
type machine struct {
	host   Host
	base   container.Base
	size   size
	worker *worker.Process
	jails  [programs]*jail

	mu    sync.Mutex
	first *runtime.Process // nil until Start

	lost         chan string   // why the worker has given up on the guest
	stopping     chan struct{} // closed when we end the VM
	stop         func()        // closes that
	ended        chan struct{} // closed when both programs have ended
	lastOOMKills uint64        // set before that
	failure      error         // likewise, if the VM ended by itself
}

// Boot is a container.Backend's Boot.
func (h Host) Boot(ctx context.Context, base container.Base) (container.Runner, error) {
	m := &machine{host: h, base: base, lost: make(chan string, 1), stopping: make(chan struct{}), ended: make(chan struct{})}
	m.size, m.stop = h.sizeFor(base.Plan.Spec.Limits, base.DockerDir != ""), sync.OnceFunc(func() { close(m.stopping) })
	bootFiles, err := h.bootFiles(ctx, cache.Dir(filepath.Join(base.Paths.Cache(base.Plan.Spec.Caller.UID), "vm")))
	if err != nil {
		return nil, fmt.Errorf("make the VM's initramfs: %w", err)
	}
	defer bootFiles.Close()
	if err := base.Steps.Do("vm worker", m.startWorker, func() error { return m.worker.Close() }); err != nil {
		return nil, err
	}
	port, setup, err := m.startPrograms(ctx, bootFiles.Path)
	if err != nil {
		return nil, err
	}
	defer port.Close()
	go m.watch()
	err = base.Steps.Do("boot", func() error { return m.boot(ctx, setup, port) }, func() error { m.stop(); <-m.ended; return nil })
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (h Host) sizeFor(limits runtime.Limits, disk bool) size {
	const usual, forKernel = 4 << 30, 192 << 20
	s := size{memory: limits.Memory + limits.Memory/32 + forKernel, cpus: goruntime.NumCPU(), disk: disk}
	if limits.Memory == 0 {
		s.memory = min(usual, h.memory/2)
	}
	if limits.CPUs > 0 {
		s.cpus = min(s.cpus, int(math.Ceil(limits.CPUs)))
	}
	if h.Emulate { // With several, the emulator can run code that the kernel has just patched out, and the guest crashes.
		s.cpus = 1
	}
	return s
}

// CheckMemory refuses a guest that is larger than the host. Its kernel writes a record for every page as it boots,
// which alone can fill the host's memory.
func (h Host) CheckMemory(limit int64) error {
	if limit > h.memory {
		return fmt.Errorf("a VM cannot have %s of memory, because this machine has only %s; lower --memory",
			units.BytesSize(float64(limit)), units.BytesSize(float64(h.memory)))
	}
	return nil
}

// bootFiles keeps only the latest kernel and initramfs.
func (h Host) bootFiles(ctx context.Context, dir cache.Dir) (*cache.Entry, error) {
	identity, err := h.Kernel.Identity()
	if err != nil {
		return nil, err
	}
	key := cache.Key(identity...)
	return dir.Get(ctx, key, func(entry string) error {
		_, _ = dir.PruneIf(func(other string) bool { return len(other) == len(key) && other != key }) // `sbxd prune` tries again
		return h.Kernel.WriteTo(entry)
	})
}

func (m *machine) startWorker() (err error) {
	handlers := rpc.Handlers{}
	lostCall.Handle(handlers, func(_ context.Context, why string) (rpc.None, error) {
		select {
		case m.lost <- why:
		default: // the first counts
		}
		<-m.ended // so that no command ends before its cause is known
		return rpc.None{}, nil
	})
	connectCall.Handle(handlers, func(ctx context.Context, _ rpc.None) (rpc.None, error) {
		return rpc.None{}, connectToAgent(m.base.Plan.Notes.Dir(), rpc.Files(ctx))
	})
	s := m.base.Plan.Spec
	m.worker, err = Role.Start(worker.Config{Identity: worker.AsCaller(s.Caller), Cgroup: cgroup.Of(s.ID), Handlers: handlers, MaxMessage: 8 << 10})
	return err
}

// connectToAgent connects a socket of the worker's to the one among the notes.
func connectToAgent(notesDir string, sockets []*os.File) error {
	if len(sockets) != 1 {
		return errors.New("the socket is missing")
	}
	dir, err := os.Open(notesDir) // its path may be too long for an address
	if err != nil {
		return err
	}
	defer dir.Close()
	address := &unix.SockaddrUnix{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), notes.SSHAgentSocket)}
	return descriptor.Use(sockets[0], func(fd int) error { return unix.Connect(fd, address) })
}

// startPrograms returns the host's end of the guest's port, and what to tell the guest.
func (m *machine) startPrograms(ctx context.Context, bootFiles string) (_ *os.File, setup channel.Setup, err error) {
	plan := m.base.Plan
	setup = channel.Setup{Hostname: plan.Spec.Name, Limits: plan.Spec.Limits, Socket: filepath.Join(notes.Inside, notes.SSHAgentSocket)}
	if m.size.disk {
		setup.Disk = docker.DataDir
	}
	if setup.Files, err = runtime.OpenFilesLimit(); err != nil {
		return nil, setup, err
	}
	dir, err := m.base.Root.NewTree()
	if err != nil {
		return nil, setup, err
	}
	listener, client, err := connectedListener(dir.Path())
	if err != nil {
		return nil, setup, err
	}
	defer closeAll(listener, client)
	ours, theirs, err := rpc.Pair()
	if err != nil {
		return nil, setup, err
	}
	defer theirs.Close()
	var both errgroup.Group
	both.Go(func() error { return m.startVirtiofsd(ctx, listener) })
	both.Go(func() (err error) {
		var tap *os.File
		if tap, setup.Addrs, err = plan.Guard.AttachTap(); err != nil {
			return err
		}
		defer tap.Close()
		return m.startQEMU(ctx, bootFiles, client, theirs, tap)
	})
	if err := both.Wait(); err != nil {
		return nil, setup, errors.Join(err, ours.Close())
	}
	return ours, setup, nil
}

// boot waits until the guest can run commands.
func (m *machine) boot(ctx context.Context, setup channel.Setup, port *os.File) error {
	patience, advice := time.Minute, "check that KVM works on this machine, as it may not inside another VM"
	if m.host.Emulate {
		patience, advice = 10*time.Minute, "check that its kernel is one for this processor"
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := bootCall.Call(waiting, m.worker.Conn, setup, port)
	if err == nil {
		return nil
	}
	late := waiting.Err() != nil
	if !late {
		m.awaitEnd(time.Second) // a program that has failed knows best why
	}
	m.stop()
	<-m.ended
	if late {
		return cmp.Or(ctx.Err(), fmt.Errorf("the VM did not start within %s; %s", patience, advice))
	}
	return cmp.Or(m.failure, fmt.Errorf("the VM did not start: %s", audit.Printable(err.Error())))
}

func (m *machine) awaitEnd(most time.Duration) {
	select {
	case <-m.ended:
	case <-time.After(most):
	}
}
