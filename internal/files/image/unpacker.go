package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"sbxd/internal/files/image/fetch"
	"sbxd/internal/files/image/layer"
	"sbxd/internal/sys/rpc"
	"sbxd/internal/sys/worker"
	"sbxd/runtime"
)

// maxWorkerMessage holds a record, which is only a part of an image's configuration.
const maxWorkerMessage = 4 << 20

// unpacker connects a fetcher to an image worker. It trusts neither, and reads nothing of what passes between them.
type unpacker struct {
	fetcher *fetch.Process
	worker  *worker.Process

	mu     sync.Mutex
	mounts map[int]uint64 // the mount id of each layer that is being unpacked, by its number
}

func startUnpacker(fetcher *fetch.Process, group runtime.Cgroup) (u *unpacker, err error) {
	u = &unpacker{fetcher: fetcher, mounts: map[int]uint64{}}
	handlers := rpc.Handlers{}
	opaqueCall.HandleInOrder(handlers, func(ctx context.Context, n int) (rpc.None, error) {
		return rpc.None{}, u.setOpaque(n, rpc.Files(ctx))
	})
	u.worker, err = Role.Start(worker.Config{
		Identity: worker.AsSandboxRoot(), Cgroup: group, Handlers: handlers, MaxMessage: maxWorkerMessage,
	})
	return u, err
}

// describe returns the image's description. If pinned is not empty, the image must have that digest.
func (u *unpacker) describe(ctx context.Context, pinned string) (d description, err error) {
	err = u.transfer(ctx, u.fetcher.Describe, func(ctx context.Context, pipe *os.File) (err error) {
		d, err = describeCall.Call(ctx, u.worker.Conn, pinned, pipe)
		return err
	})
	if err != nil {
		return d, err
	}
	return d, d.Record.validate()
}

// extract unpacks a layer into the new directory dir. It takes at most one view of the lower layers.
func (u *unpacker) extract(ctx context.Context, job extraction, dir string, lower ...*os.File) error {
	root, err := makeDetached(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	mount, _, err := mountOf(root)
	if err != nil {
		return err
	}
	u.mu.Lock()
	u.mounts[job.Number] = mount
	u.mu.Unlock()
	defer func() { // before root is closed, after which another mount may get its id
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.mounts, job.Number)
	}()
	send := func(ctx context.Context, pipe *os.File) error { return u.fetcher.Layer(ctx, job.Number, pipe) }
	return u.transfer(ctx, send, func(ctx context.Context, pipe *os.File) error {
		result, err := extractCall.Call(ctx, u.worker.Conn, job, append([]*os.File{pipe, root}, lower...)...)
		if err == nil && result.NeedsLower {
			return layer.ErrNeedsLower
		}
		return err
	})
}

// pipeCall is a call that hands one end of a pipe to another process.
type pipeCall func(ctx context.Context, pipe *os.File) error

// transfer joins a call to the fetcher and one to the worker with a pipe. It returns only when the worker has finished
// or is dead, so that nothing writes to a directory that is being removed.
func (u *unpacker) transfer(ctx context.Context, send, receive pipeCall) error {
	readEnd, writeEnd, err := newPipe()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, u.worker.Kill)()
	// When one side fails, the other fails for want of it. Each end of the pipe stays open here until its side's error
	// is recorded, so the first error is the cause.
	sending, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var sides sync.WaitGroup
	sides.Go(func() {
		defer writeEnd.Close()
		if err := send(sending, writeEnd); err != nil {
			fail(err)
		}
	})
	sides.Go(func() {
		defer readEnd.Close()
		if err := receive(context.WithoutCancel(ctx), readEnd); err != nil {
			fail(u.explain(err))
		}
	})
	sides.Wait()
	return context.Cause(sending)
}

// explain adds the cause and the remedy if the worker has ended.
func (u *unpacker) explain(err error) error {
	if errors.Is(err, rpc.ErrClosed) {
		return fmt.Errorf("%w; try again, and check the image if this repeats", u.worker.Err())
	}
	return err
}

// setOpaque is the one privileged step of unpacking.
func (u *unpacker) setOpaque(n int, files []*os.File) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if want, unpacking := u.mounts[n]; unpacking && len(files) == 1 {
		mount, isDir, err := mountOf(files[0])
		if err == nil && isDir && mount == want {
			return layer.SetOpaque(files[0])
		}
	}
	return errors.New("only a directory of the layer can be made opaque")
}

// makeDetached makes a directory for the sandbox's root, and returns a mount of it that is attached nowhere.
// From there ".." leads nowhere, and no hard link can be made to a file outside.
func makeDetached(dir string) (*os.File, error) {
	owner := runtime.Owner{}.OnHost()
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.Chown(dir, owner.UID, owner.GID); err != nil {
		return nil, err
	}
	return detach(dir)
}

func detach(dir string) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, &os.PathError{Op: "open_tree", Path: dir, Err: err}
	}
	return os.NewFile(uintptr(fd), dir), nil
}

func mountOf(file *os.File) (id uint64, isDir bool, err error) {
	const flags = unix.AT_EMPTY_PATH | unix.AT_STATX_DONT_SYNC
	var stat unix.Statx_t
	err = unix.Statx(int(file.Fd()), "", flags, unix.STATX_TYPE|unix.STATX_MNT_ID, &stat)
	return stat.Mnt_id, stat.Mode&unix.S_IFMT == unix.S_IFDIR, os.NewSyscallError("statx", err)
}

func newPipe() (readEnd, writeEnd *os.File, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("pipe", err)
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, 1<<20) // a smaller pipe is only slower
	return os.NewFile(uintptr(ends[0]), "pipe"), os.NewFile(uintptr(ends[1]), "pipe"), nil
}
