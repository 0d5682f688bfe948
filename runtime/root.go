package runtime

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"sync"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// stage is covered by a tmpfs that holds every mount of the sandbox. The sandbox's root must be able to walk to it,
// which rules out sbxd's own directories, and this one exists on every kernel that has BPF.
const stage = "/sys/fs/bpf"

// ErrNoIDMap means that a directory's filesystem cannot show its files under other ids.
var ErrNoIDMap = errors.New("its filesystem does not support idmapped mounts")

// Root is a sandbox's filesystem while it is assembled. It lives in the calling process's mount namespace,
// which must be that process's alone, and ends with it. Trees can be made and shared while its layers are added.
type Root struct {
	scratch string   // on disk, for what the sandbox writes
	dir     string   // the sandbox's "/"
	top     *os.File // the same, open
	saved   []string // what earlier roots left, the latest first
	durable bool
	resumed bool
	etc     string // the cached tree with the copy of the host's /etc

	mu      sync.Mutex
	prefix  string // of its names on the stage
	names   int
	layers  []uint64 // the mount ids of its overlays
	listed  []Layer
	shares  []specs.Mount
	masked  []string
	held    []*os.File
	devices []specs.LinuxDeviceCgroup
}

// NewRoot starts an empty root that keeps what is written to it in the directory scratch.
// Over its layers lie the saved directories, which SaveTo filled; the first is on top.
func NewRoot(scratch string, saved []string) (*Root, error) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return nil, fmt.Errorf("keep the sandbox's mounts from the host: %w", err)
	}
	if err := unix.Mount("tmpfs", stage, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0711"); err != nil {
		return nil, fmt.Errorf("mount a tmpfs on %s (the kernel needs CONFIG_BPF_SYSCALL and CONFIG_TMPFS): %w", stage, err)
	}
	return &Root{scratch: scratch, saved: saved}, nil
}

// Layer makes a copy-on-write view of the lower trees the sandbox's directory at path. The first must be for "/".
func (r *Root) Layer(path string, lower ...Tree) (err error) {
	upper := Upper{Dir: filepath.Join(r.scratch, layerName(path)), Mode: 0o755}
	for i, dir := range slices.Backward(r.saved) {
		if slices.Contains(r.saved[i+1:], dir) { // overlayfs refuses a layer twice
			continue
		}
		if _, err := os.Stat(filepath.Join(dir, layerName(path))); err == nil {
			lower = slices.Insert(lower, 0, Tree{filepath.Join(dir, layerName(path))})
		}
	}
	if path == "/" {
		err = r.mountTop(upper, lower)
	} else {
		err = r.mountAt(path, func(target string) error { return r.overlay(target, upper, lower) })
	}
	if err != nil {
		return err
	}
	return r.noteLayer(path)
}

func (r *Root) mountTop(upper Upper, lower []Tree) error {
	t, err := r.Overlay(upper, lower...)
	if err != nil {
		return err
	}
	r.dir = t.path
	r.top, err = os.OpenFile(t.path, unix.O_PATH|unix.O_DIRECTORY, 0)
	return err
}

// mountAt gives mount a name for the root's directory at path, which no symlink can lead elsewhere.
func (r *Root) mountAt(path string, mount func(target string) error) error {
	dir, err := r.files().walk(path, walkOptions{create: &Owner{}}) // a workload may have moved it
	if err != nil {
		return err
	}
	defer dir.Close()
	return mount(procPath(dir))
}

func (r *Root) noteLayer(path string) error {
	dir, err := r.files().OpenDir(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	st, err := statx(dir)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.layers = append(r.layers, st.Mnt_id)
	r.listed = append(r.listed, Layer{Path: path, Name: layerName(path)})
	return nil
}

// Layer is one of a root's overlays.
type Layer struct {
	Path string // in the sandbox
	Name string // of the directory in the root's scratch directory that has its "upper" and "work"
}

// Layers lists the root's overlays, in the order in which they were mounted.
func (r *Root) Layers() []Layer {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.listed)
}

// Shares lists the paths in the sandbox at which something is shared.
func (r *Root) Shares() (paths []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, share := range r.shares {
		paths = append(paths, share.Destination)
	}
	return paths
}

// Share shows t at path in the sandbox.
func (r *Root) Share(t Tree, path string, writable bool) error {
	if !writable { // set out here, the flag is locked against the sandbox
		readOnly := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
		err := unix.MountSetattr(unix.AT_FDCWD, t.path, 0, readOnly)
		if errors.Is(err, unix.EINVAL) { // not a mount of its own yet
			if t, err = r.Bind(t.path); err == nil {
				err = unix.MountSetattr(unix.AT_FDCWD, t.path, 0, readOnly)
			}
		}
		if err != nil {
			return fmt.Errorf("make %s read-only: %w", path, err)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.shares = append(r.shares, specs.Mount{Source: t.path, Destination: path, Type: "bind", Options: []string{"bind"}})
	// One that lies within another must be mounted after it.
	slices.SortStableFunc(r.shares, func(a, b specs.Mount) int {
		return strings.Count(a.Destination, "/") - strings.Count(b.Destination, "/")
	})
	return nil
}

// ShareData shows a read-only file with the data at path.
func (r *Root) ShareData(path string, data []byte, mode fs.FileMode) error {
	t := Tree{filepath.Join(stage, r.newName())}
	if err := os.WriteFile(t.path, data, mode); err != nil {
		return err
	}
	return r.Share(t, path, false)
}

// Mask covers path in the sandbox, if it exists, with something empty.
func (r *Root) Mask(path string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.masked = append(r.masked, path)
}

// mountSysfs is done out here because the network namespace is not the sandbox's user namespace's to mount it for.
func (r *Root) mountSysfs(network *os.File) error {
	if err := r.MkdirAll("/sys", Owner{}); err != nil {
		return err
	}
	return r.mountAt("/sys", func(target string) error {
		return onOwnThread(func() error {
			err := unix.Setns(int(network.Fd()), unix.CLONE_NEWNET)
			if err == nil {
				err = unix.Mount("sysfs", target, "sysfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
			}
			return os.NewSyscallError("mount sysfs", err)
		})
	})
}

// onOwnThread runs f on a thread that ends with it, so f can change its namespaces and credentials.
func onOwnThread(f func() error) error {
	result := make(chan error)
	go func() {
		goruntime.LockOSThread() // never unlocked, which is what ends the thread
		if unix.Gettid() != unix.Getpid() {
			result <- f()
			return
		}
		// The main thread cannot end. While it is locked here, f gets another.
		defer goruntime.UnlockOSThread()
		result <- onOwnThread(f)
	}()
	return <-result
}

// SaveTo moves what the sandbox wrote into dir, for NewRoot. The root must be closed.
func (r *Root) SaveTo(dir string) error {
	layers, err := filepath.Glob(filepath.Join(r.scratch, layerName("/")+"*"))
	for _, transient := range []string{"tmp", "run"} {
		// They are left in scratch, since the sandbox may have made them too deep for os.RemoveAll.
		moved := os.Rename(filepath.Join(r.scratch, layerName("/"), "upper", transient), filepath.Join(r.scratch, transient))
		if !errors.Is(moved, fs.ErrNotExist) {
			err = errors.Join(err, moved)
		}
	}
	for _, layer := range layers {
		err = errors.Join(err, os.Rename(filepath.Join(layer, "upper"), filepath.Join(dir, filepath.Base(layer))))
	}
	return err
}

// Close unmounts everything.
func (r *Root) Close() error {
	for _, f := range r.held {
		f.Close()
	}
	r.top.Close()
	return os.NewSyscallError("unmount", unix.Unmount(stage, unix.MNT_DETACH))
}
