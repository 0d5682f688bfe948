package runtime

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	securejoin "github.com/cyphar/filepath-securejoin"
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
	saved   []string // what earlier roots left, the latest first

	mu     sync.Mutex
	names  int
	shares []specs.Mount
	masked []string
	held   []*os.File
}

// Tree is a directory that has been mounted on the stage.
type Tree struct{ path string }

// TreeAt returns a directory of sbxd's own as a tree, to be a layer of an overlay.
func TreeAt(dir string) Tree { return Tree{dir} }

// Path returns where this process finds the tree.
func (t Tree) Path() string { return t.path }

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

func (r *Root) newName() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.names++
	return strconv.Itoa(r.names)
}

// NewTree returns an empty directory in memory.
func (r *Root) NewTree() (Tree, error) {
	t := Tree{filepath.Join(stage, r.newName())}
	return t, os.Mkdir(t.path, 0o755)
}

// Bind mounts dir on the stage, without the mounts below it.
func (r *Root) Bind(dir string) (Tree, error) {
	f, err := os.OpenFile(dir, unix.O_PATH, 0)
	if err != nil {
		return Tree{}, err
	}
	defer f.Close()
	return r.bind(f, nil)
}

// BindBelow is Bind for a path in a tree that others may be changing. It follows no symlink.
func (r *Root) BindBelow(t Tree, path string) (Tree, error) {
	dir, err := os.OpenFile(t.path, unix.O_PATH, 0)
	if err != nil {
		return Tree{}, err
	}
	defer dir.Close()
	fd, err := unix.Openat2(int(dir.Fd()), path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return Tree{}, &os.PathError{Op: "open", Path: path, Err: err}
	}
	f := os.NewFile(uintptr(fd), path)
	defer f.Close()
	return r.bind(f, nil)
}

// BindMapped is Bind for an open file, whose owner from is shown as the sandbox's user to. It may return ErrNoIDMap.
func (r *Root) BindMapped(f *os.File, from, to Owner) (Tree, error) {
	ids, err := newIDMap(from, to, 1)
	if err != nil {
		return Tree{}, err
	}
	defer ids.Close()
	return r.bind(f, ids)
}

func (r *Root) bind(f, ids *os.File) (Tree, error) {
	mount, err := unix.OpenTree(int(f.Fd()), "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err != nil {
		return Tree{}, fmt.Errorf("mount %s: %w", f.Name(), err)
	}
	defer unix.Close(mount)
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV, Propagation: unix.MS_PRIVATE}
	if ids != nil {
		attr.Attr_set, attr.Userns_fd = attr.Attr_set|unix.MOUNT_ATTR_IDMAP, uint64(ids.Fd())
	}
	if err := unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH, &attr); err != nil {
		if ids != nil && (errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EPERM)) {
			err = ErrNoIDMap
		}
		return Tree{}, fmt.Errorf("mount %s: %w", f.Name(), err)
	}
	t := Tree{filepath.Join(stage, r.newName())}
	if info, statErr := f.Stat(); statErr == nil && !info.IsDir() {
		err = os.WriteFile(t.path, nil, 0o600)
	} else {
		err = os.Mkdir(t.path, 0o755)
	}
	if err == nil {
		err = unix.MoveMount(mount, "", unix.AT_FDCWD, t.path, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	return t, err
}

// Upper is the writable layer of an overlay.
type Upper struct {
	Dir   string // gets the directories "upper" and "work"
	Owner Owner  // of the overlay's top directory
	Mode  fs.FileMode
}

// Overlay mounts a copy-on-write view of the lower trees, of which the first is on top.
func (r *Root) Overlay(upper Upper, lower ...Tree) (Tree, error) {
	t, err := r.NewTree()
	if err != nil {
		return Tree{}, err
	}
	return t, overlay(t.path, upper, lower)
}

func overlay(target string, upper Upper, lower []Tree) error {
	owner, top := upper.Owner.OnHost(), filepath.Join(upper.Dir, "upper")
	err := errors.Join(os.MkdirAll(filepath.Join(upper.Dir, "work"), 0o700), os.MkdirAll(top, 0o700),
		os.Chown(top, owner.UID, owner.GID), os.Chmod(top, upper.Mode))
	if err != nil {
		return err
	}
	escape := strings.NewReplacer(`\`, `\\`, ",", `\,`, ":", `\:`).Replace
	paths := make([]string, len(lower))
	for i, t := range lower { // by descriptor, or an image's many layers would not fit in the options
		dir, err := os.OpenFile(t.path, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		defer dir.Close()
		paths[i] = "/proc/self/fd/" + strconv.Itoa(int(dir.Fd()))
	}
	// Without redirect_dir, rename(2) of a directory fails with EXDEV. Without volatile, unmounting syncs the whole disk.
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work,redirect_dir=on,index=off,metacopy=off,volatile",
		strings.Join(paths, ":"), escape(upper.Dir))
	switch err := unix.Mount("overlay", target, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options); {
	case errors.Is(err, unix.ENODEV):
		return errors.New("this kernel lacks overlayfs (module overlay, CONFIG_OVERLAY_FS); install or load it")
	case err != nil:
		return fmt.Errorf("mount an overlay that writes to %s, which must be on a local filesystem such as ext4, XFS or Btrfs, "+
			"and not below what it shows: %w", upper.Dir, err)
	}
	return nil
}

// Layer makes a copy-on-write view of the lower trees the sandbox's directory at path. The first must be for "/".
func (r *Root) Layer(path string, lower ...Tree) (err error) {
	upper := Upper{Dir: filepath.Join(r.scratch, layerName(path)), Mode: 0o755}
	for _, dir := range slices.Backward(r.saved) {
		if _, err := os.Stat(filepath.Join(dir, layerName(path))); err == nil {
			lower = slices.Insert(lower, 0, Tree{filepath.Join(dir, layerName(path))})
		}
	}
	if path == "/" {
		t, err := r.Overlay(upper, lower...)
		r.dir = t.path
		return err
	}
	target, err := r.resolve(path)
	if err != nil {
		return err
	}
	return overlay(target, upper, lower)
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

// resolve follows symlinks as the sandbox would. Nothing else can change the root while it is assembled.
func (r *Root) resolve(path string) (string, error) { return securejoin.SecureJoin(r.dir, path) }

// Stat describes a file of the root.
func (r *Root) Stat(path string) (fs.FileInfo, error) {
	resolved, err := r.resolve(path)
	if err != nil {
		return nil, err
	}
	return os.Lstat(resolved)
}

// Glob returns the regular files that match, each once and by its real path. A pattern has at most one *, as a whole name.
func (r *Root) Glob(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		if dir, rest, wild := strings.Cut(pattern, "/*/"); wild {
			resolved, _ := r.resolve(dir) // what cannot be read has no matches
			children, _ := os.ReadDir(resolved)
			for _, child := range children {
				paths = append(paths, r.realFile(filepath.Join(dir, child.Name(), rest))...)
			}
		} else {
			paths = append(paths, r.realFile(pattern)...)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func (r *Root) realFile(path string) []string {
	resolved, _ := r.resolve(path) // as above
	if info, err := os.Lstat(resolved); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	return []string{strings.TrimPrefix(resolved, r.dir)}
}

// ReadFile reads a regular file of the root.
func (r *Root) ReadFile(path string) ([]byte, error) {
	resolved, err := r.resolve(path)
	if err != nil {
		return nil, err
	}
	const most = 64 << 20
	if info, err := os.Lstat(resolved); err == nil && (!info.Mode().IsRegular() || info.Size() > most) {
		return nil, fmt.Errorf("%s in the sandbox's root is not a regular file of a sensible size", path)
	}
	return os.ReadFile(resolved)
}

// MkdirAll makes the directory at path and its missing parents, for owner.
func (r *Root) MkdirAll(path string, owner Owner) error {
	resolved, err := r.resolve(path)
	if err != nil {
		return err
	}
	return mkdirAll(resolved, owner.OnHost())
}

// OpenWayTo lets any user pass through the directories above path. An image's /root, for one, is closed.
func (r *Root) OpenWayTo(path string) error {
	dir, err := r.resolve(filepath.Dir(path))
	for ; err == nil && len(dir) > len(r.dir); dir = filepath.Dir(dir) {
		if info, absent := os.Lstat(dir); absent == nil && info.IsDir() && info.Mode()&0o001 == 0 {
			err = os.Chmod(dir, info.Mode()|0o011)
		}
	}
	return err
}

func mkdirAll(dir string, owner Owner) error {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := mkdirAll(filepath.Dir(dir), owner); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chown(dir, owner.UID, owner.GID)
}

// WriteFile puts a file at path, in place of whatever is there, a symlink included.
func (r *Root) WriteFile(path string, data []byte, mode fs.FileMode, owner Owner) error {
	dir, err := r.resolve(filepath.Dir(path))
	if err != nil {
		return err
	}
	file, owner := filepath.Join(dir, filepath.Base(path)), owner.OnHost()
	if err := errors.Join(mkdirAll(dir, owner), os.RemoveAll(file)); err != nil {
		return err
	}
	if err := os.WriteFile(file, data, mode); err != nil {
		return err
	}
	return os.Chown(file, owner.UID, owner.GID)
}

// mountSysfs is done out here because the network namespace is not the sandbox's user namespace's to mount it for.
func (r *Root) mountSysfs(network *os.File) error {
	if err := r.MkdirAll("/sys", Owner{}); err != nil {
		return err
	}
	target, err := r.resolve("/sys")
	if err != nil {
		return err
	}
	result := make(chan error)
	go func() {
		goruntime.LockOSThread() // never unlocked: the thread ends here
		err := unix.Setns(int(network.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			err = unix.Mount("sysfs", target, "sysfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
		}
		result <- os.NewSyscallError("mount sysfs", err)
	}()
	return <-result
}

// SaveTo moves what the sandbox wrote into dir, for NewRoot. The root must be closed.
func (r *Root) SaveTo(dir string) error {
	layers, err := filepath.Glob(filepath.Join(r.scratch, layerName("/")+"*"))
	for _, transient := range []string{"tmp", "run"} {
		err = errors.Join(err, os.RemoveAll(filepath.Join(r.scratch, layerName("/"), "upper", transient)))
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
	return os.NewSyscallError("unmount", unix.Unmount(stage, unix.MNT_DETACH))
}
