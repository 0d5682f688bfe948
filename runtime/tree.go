package runtime

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Tree is a directory that has been mounted on the stage.
type Tree struct{ path string }

// TreeAt returns a directory of sbxd's own as a tree, to be a layer of an overlay.
func TreeAt(dir string) Tree { return Tree{dir} }

// Path returns where this process finds the tree.
func (t Tree) Path() string { return t.path }

func (r *Root) newName() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.names++
	return r.prefix + strconv.Itoa(r.names)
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
	return t, r.overlay(t.path, upper, lower)
}

func (r *Root) overlay(target string, upper Upper, lower []Tree) error {
	owner, top := upper.Owner.OnHost(), filepath.Join(upper.Dir, "upper")
	err := errors.Join(os.MkdirAll(filepath.Join(upper.Dir, "work"), 0o700), os.MkdirAll(top, 0o700),
		os.Chown(top, owner.UID, owner.GID), os.Chmod(top, upper.Mode), forgetVolatile(filepath.Join(upper.Dir, "work")))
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
		paths[i] = procPath(dir)
	}
	// Without redirect_dir, rename(2) of a directory fails with EXDEV.
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work,redirect_dir=on,index=off,metacopy=off",
		strings.Join(paths, ":"), escape(upper.Dir))
	if !r.durable { // or unmounting would sync the whole disk
		options += ",volatile"
	}
	switch err := unix.Mount("overlay", target, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options); {
	case errors.Is(err, unix.ENODEV):
		return errors.New("this kernel lacks overlayfs (module overlay, CONFIG_OVERLAY_FS); install or load it")
	case err != nil:
		return fmt.Errorf("mount an overlay that writes to %s, which must be on a local filesystem such as ext4, XFS or Btrfs, "+
			"and not below what it shows: %w", upper.Dir, err)
	}
	return nil
}
