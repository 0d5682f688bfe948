package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"sbxd/internal/backend/vm/channel"
	"sbxd/internal/sys/cgroup"
	"sbxd/runtime"
)

// program is one of the two that run a VM.
type program int

const (
	qemu program = iota
	virtiofsd
	programs
)

func (p program) String() string { return [...]string{"QEMU", "virtiofsd"}[p] }

// qemuUser owns none of the files that QEMU sees, but for the disk.
var qemuUser = runtime.Owner{UID: 65534, GID: 65534}

// jailMemory is what each program may use beside the guest's memory. Whichever first touches a page of that pays for it.
const jailMemory = 768 << 20

// jail is a container for one program, with the host's programs as its root, and no network.
type jail struct {
	container *runtime.Container
	ended     chan struct{}
	status    int // set before ended is closed
}

// jailPlan describes a jail.
type jailPlan struct {
	program program
	spec    runtime.Spec
	args    []string
	files   []*os.File
	fill    func(*runtime.Root) error // adds what the program needs to its root
}

func (m *machine) startJail(ctx context.Context, p jailPlan) error {
	root, err := m.base.Root.ForPrograms()
	if err != nil {
		return err
	}
	if err := p.fill(root); err != nil {
		return err
	}
	j := &jail{ended: make(chan struct{})}
	p.spec.Hostname, p.spec.Cgroup = "jail", cgroup.Of(m.base.Plan.Spec.ID)
	p.spec.Limits = runtime.Limits{Memory: m.size.memory + jailMemory, CPUs: m.base.Plan.Spec.Limits.CPUs, PIDs: int64(m.size.cpus) + 256}
	err = m.base.Steps.Do(p.program.String(),
		func() (err error) { j.container, err = runtime.CreateWithFiles(p.spec, root, p.files); return err },
		func() error { return j.container.Destroy() })
	if err != nil {
		return err
	}
	streams, err := j.container.NewStreams(nil)
	if err != nil {
		return err
	}
	defer streams.Close()
	if _, err := listenCall.Call(ctx, m.worker.Conn, p.program, streams.Stderr); err != nil {
		return m.worker.Explain(err)
	}
	process, err := j.container.Start(runtime.Command{Args: p.args, Env: []string{"HOME=/"}, Dir: "/"}, streams)
	if err != nil {
		return err
	}
	go func() { j.status = process.Wait(); close(j.ended) }()
	m.jails[p.program] = j
	return nil
}

// startVirtiofsd serves the sandbox's root with the rights of the sandbox's root, and no more.
func (m *machine) startVirtiofsd(ctx context.Context, listener *os.File) error {
	return m.startJail(ctx, jailPlan{
		program: virtiofsd, spec: runtime.Spec{Part: "virtiofsd", NoSetID: m.base.NoSetID},
		args: m.host.virtiofsdCommand(m.base.NoSetID), files: []*os.File{listener},
		fill: func(root *runtime.Root) error {
			modules, err := root.Bind(m.host.Kernel.ModulesDir)
			if err != nil {
				return err
			}
			root.ShareWhole(m.base.Files, filepath.Join(sharedDir, channel.RootDir))
			return root.Share(modules, filepath.Join(sharedDir, channel.ModulesDir), false)
		},
	})
}

// startQEMU gives it none of the sandbox's files.
func (m *machine) startQEMU(ctx context.Context, bootFiles string, files ...*os.File) error {
	return m.startJail(ctx, jailPlan{
		program: qemu, spec: runtime.Spec{User: qemuUser, NoSetID: true}, args: m.host.qemuCommand(m.size), files: files,
		fill: func(root *runtime.Root) error {
			err := root.Share(runtime.TreeAt(bootFiles), bootDir, false)
			if err == nil && !m.host.Emulate {
				err = root.ShareDevice(kvmDevice)
			}
			if err != nil || !m.size.disk {
				return err
			}
			return shareDisk(root, m.base.DockerDir+".ext4")
		},
	})
}

// shareDisk gives Docker a filesystem in a sparse file, since it cannot keep images on virtiofs. The host never mounts it.
func shareDisk(root *runtime.Root, path string) error {
	if _, err := os.Stat(path); err != nil {
		if err := makeDisk(path); err != nil {
			return fmt.Errorf("make a disk for Docker: %w", err)
		}
	}
	disk, err := root.Bind(path)
	if err != nil {
		return err
	}
	return root.Share(disk, diskFile, true)
}

func makeDisk(path string) error {
	const size = "256G"
	mkfs, err := FindMkfs()
	if err != nil {
		return err
	}
	partial, owner := path+".partial", qemuUser.OnHost()
	if err := os.WriteFile(partial, nil, 0o600); err != nil {
		return err
	}
	// These features keep it small, and within what an older kernel than the host's can mount.
	out, err := exec.Command(mkfs, "-qF", "-m0", "-Jsize=64", "-Elazy_itable_init,lazy_journal_init,nodiscard",
		"-Onone,has_journal,ext_attr,dir_index,filetype,extent,flex_bg,sparse_super2,large_file,huge_file,uninit_bg,dir_nlink",
		partial, size).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return errors.Join(os.Chown(partial, owner.UID, owner.GID), os.Rename(partial, path))
}

// connectedListener returns a listening socket, and a client that waits in its queue. No other can follow.
func connectedListener(dir string) (listener, client *os.File, err error) {
	address := &unix.SockaddrUnix{Name: filepath.Join(dir, "socket")}
	var sockets [2]*os.File
	for i := range sockets {
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			closeAll(sockets[:]...)
			return nil, nil, os.NewSyscallError("socket", err)
		}
		sockets[i] = os.NewFile(uintptr(fd), "socket")
	}
	first, second := int(sockets[0].Fd()), int(sockets[1].Fd())
	err = errors.Join(os.Chmod(dir, 0o700), unix.Bind(first, address), unix.Listen(first, 1), unix.Connect(second, address), os.Remove(address.Name))
	if err != nil {
		closeAll(sockets[:]...)
		return nil, nil, fmt.Errorf("make a socket for virtiofsd: %w", err)
	}
	return sockets[0], sockets[1], nil
}
