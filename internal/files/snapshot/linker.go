package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/rpc"
	"sbxd/internal/sys/subpath"
	"sbxd/internal/sys/worker"
	"sbxd/runtime"
)

// LinkRole is the worker that makes hard links.
//
// link(2) needs both names on one writable mount, which the snapshot worker must not have, because it parses files that a
// sandbox may have written. This worker has such a mount, but can neither read nor write a file. It has the caller's
// rights, so the kernel refuses what the caller could not link. It is started only when there is something to link.
var LinkRole = &worker.Role{
	Name: "link", Memory: 256 << 20, Serve: serveLinks,
	Syscalls: append(worker.Allow(unix.SYS_LINKAT), worker.Syscall{Number: unix.SYS_OPENAT, Argument: 2, Mask: unix.O_PATH, Value: unix.O_PATH}),
}

// linkBatch names files of one directory, which get the same paths in the layer.
type linkBatch struct {
	Dir   string
	Names []string
}

type linkResult struct {
	Refused []linkBatch
	Gone    bool // a file was not there any more
	Full    bool // the disk is
}

// linkMethod goes from the snapshot worker to its parent, which passes it on with the source and the layer.
const linkMethod rpc.Method[[]linkBatch, linkResult] = "link"

func serveLinks(*rpc.Conn) rpc.Handlers {
	handlers := rpc.Handlers{}
	linkMethod.HandleInOrder(handlers, func(ctx context.Context, batches []linkBatch) (linkResult, error) {
		files := rpc.Files(ctx)
		return linkAll(int(files[0].Fd()), int(files[1].Fd()), batches), nil
	})
	return handlers
}

func linkAll(source, layer int, batches []linkBatch) (result linkResult) {
	var mu sync.Mutex
	_ = inParallel(len(batches), func(i int) error { // the failures are in the result
		from, fromErr := openPath(source, batches[i].Dir)
		defer unix.Close(from)
		to, toErr := openPath(layer, batches[i].Dir)
		defer unix.Close(to)
		refused, gone, full := linkBatch{Dir: batches[i].Dir}, false, false
		for _, name := range batches[i].Names {
			err := errors.Join(fromErr, toErr)
			if err == nil {
				err = unix.Linkat(from, name, to, name, 0)
			}
			switch {
			case err == nil:
			case errors.Is(err, unix.ENOENT):
				gone = true
			case isFull(err):
				full = true
			default:
				refused.Names = append(refused.Names, name)
			}
		}
		mu.Lock()
		defer mu.Unlock()
		result.Gone, result.Full = result.Gone || gone, result.Full || full
		if refused.Names != nil {
			result.Refused = append(result.Refused, refused)
		}
		return nil
	})
	return result
}

// openPath follows no symlink. It does without openat2, whose flags seccomp cannot see.
func openPath(top int, dir string) (fd int, err error) {
	fd = top
	for name := range strings.SplitSeq(path.Clean(dir), "/") {
		parent := fd
		fd, err = unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if parent != top {
			unix.Close(parent)
		}
		if err != nil {
			return -1, err
		}
	}
	return fd, nil
}

// linker is the parent's side of the link worker.
type linker struct {
	who   caller.Caller
	group runtime.Cgroup

	mu      sync.Mutex
	process *worker.Process
	job     *linkJob // nil unless a layer of links is being made
}

type linkJob struct {
	source Source
	from   *os.File
	dir    string
	opened []*os.File // the source and the layer, and the mount that they are on
}

// begin allows links from one source to one layer, until end is called.
func (l *linker) begin(job *linkJob) (end func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.job = job
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.job = nil
		release(job.opened...)
	}
}

func (l *linker) link(ctx context.Context, batches []linkBatch) (result linkResult, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.job == nil {
		return result, errors.New("no links were asked for")
	}
	if err := checkBatches(batches, l.job.source); err != nil {
		return result, err
	}
	if l.process == nil {
		l.process, err = LinkRole.Start(worker.Config{Identity: worker.AsLinker(l.who), Cgroup: l.group, MaxMessage: maxResult})
		if err != nil {
			return result, err
		}
	}
	if l.job.opened == nil && l.job.open() != nil { // the project was moved, for example, and can still be copied
		return linkResult{Refused: batches}, nil
	}
	result, err = linkMethod.Call(ctx, l.process.Conn, batches, l.job.opened[:2]...)
	return result, l.process.Explain(err)
}

func (l *linker) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.process != nil {
		l.process.Close()
	}
}

// checkBatches also keeps to the source's own mount, since the link worker's would show what lies under a mount point.
func checkBatches(batches []linkBatch, source Source) error {
	closed := slices.Concat(source.Mounts, source.Conceal)
	for _, batch := range batches {
		bad := batch.Dir != "" && !isInside(batch.Dir) ||
			slices.ContainsFunc(batch.Names, func(name string) bool { return name == ".." || strings.Contains(name, "/") }) ||
			slices.ContainsFunc(closed, func(file string) bool {
				return strings.HasPrefix(batch.Dir+"/", file+"/") || subpath.Parent(file) == batch.Dir && slices.Contains(batch.Names, path.Base(file))
			})
		if bad {
			return fmt.Errorf("the snapshot worker asked for a link in %.200q to what is not in the share", batch.Dir)
		}
	}
	return nil
}

// open opens the source and the layer on a mount of the lowest directory that holds both.
func (j *linkJob) open() error {
	layer, err := filepath.EvalSymlinks(j.dir)
	if err != nil {
		return err
	}
	top := layer
	for top != "/" && !strings.HasPrefix(j.source.Path+"/", top+"/") {
		top = filepath.Dir(top)
	}
	mount, err := worker.WritableMount(top)
	if err != nil {
		return err
	}
	sourceInfo, sourceErr := j.from.Stat()
	layerInfo, layerErr := os.Stat(layer)
	from, fromErr := openSame(mount, strings.TrimPrefix(j.source.Path, top), sourceInfo)
	to, toErr := openSame(mount, strings.TrimPrefix(layer, top), layerInfo)
	if err := errors.Join(sourceErr, layerErr, fromErr, toErr); err != nil {
		release(from, to, mount)
		return err
	}
	j.opened = []*os.File{from, to, mount}
	return nil
}

// openSame opens a directory below a mount, if it is the one that want describes.
func openSame(mount *os.File, dir string, want os.FileInfo) (*os.File, error) {
	fd, err := openBelow(int(mount.Fd()), dir, unix.O_PATH|unix.O_DIRECTORY)
	if fd < 0 {
		return nil, errors.Join(os.ErrNotExist, err)
	}
	f := os.NewFile(uintptr(fd), dir)
	info, err := f.Stat()
	if err != nil || !os.SameFile(info, want) {
		return nil, errors.Join(os.ErrNotExist, err, f.Close())
	}
	return f, nil
}

// onSameMount reports whether files could be linked from one directory to the other.
func onSameMount(from *os.File, dir string) bool {
	var a, b unix.Statx_t
	err := errors.Join(unix.Statx(int(from.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &a),
		unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_MNT_ID, &b))
	// The subvolumes of one Btrfs mount differ in their devices.
	return err == nil && a.Mnt_id == b.Mnt_id && a.Dev_major == b.Dev_major && a.Dev_minor == b.Dev_minor
}
