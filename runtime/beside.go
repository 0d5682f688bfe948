package runtime

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// A sandbox may have further containers beside its first. Their roots are on the same stage, and end with the first
// root: only that one is closed.

// Copy mounts what View shows on the stage, with programs that can be run.
func (r *Root) Copy(c *Container) (Tree, error) {
	view, err := c.view(func(root Tree) (*os.File, error) {
		fd, err := unix.OpenTree(unix.AT_FDCWD, root.path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		return os.NewFile(uintptr(fd), "view"), os.NewSyscallError("open_tree", err)
	})
	if err != nil {
		return Tree{}, err
	}
	defer view.Close()
	t, err := r.NewTree()
	if err != nil {
		return Tree{}, err
	}
	return t, os.NewSyscallError("move_mount", unix.MoveMount(int(view.Fd()), "", unix.AT_FDCWD, t.path, unix.MOVE_MOUNT_F_EMPTY_PATH))
}

// On returns a further root that is the tree. A container on it cannot remove or change the mounts in the tree,
// whatever its capabilities, because they were made outside its user namespace.
func (r *Root) On(t Tree) *Root { return &Root{dir: t.path, prefix: r.newName() + "."} }

// programDirs are where the host's programs and their libraries are.
var programDirs = []string{"/usr", "/usr/local", "/opt", "/bin", "/sbin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives"}

// ForPrograms returns a further root that has only the host's programs, read-only and with the rights that any user has.
func (r *Root) ForPrograms() (*Root, error) {
	top, err := r.NewTree()
	if err != nil {
		return nil, err
	}
	owner := Owner{}.OnHost() // libcontainer makes the mount points as that user
	if err := os.Chown(top.path, owner.UID, owner.GID); err != nil {
		return nil, err
	}
	root := r.On(top)
	for _, path := range programDirs {
		if err := root.addProgramDir(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("show the host's %s: %w", path, err)
		}
	}
	return root, nil
}

func (r *Root) addProgramDir(path string) error {
	if target, err := os.Readlink(path); err == nil && filepath.Dir(path) == "/" {
		return os.Symlink(target, r.dir+path)
	}
	t, err := r.Bind(path)
	if err != nil {
		return err
	}
	return r.Share(t, path, false)
}

// ShareWhole is Share for a tree with all the mounts in it, each as writable as it is.
func (r *Root) ShareWhole(t Tree, path string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.shares = append(r.shares, specs.Mount{Source: t.path, Destination: path, Type: "bind", Options: []string{"rbind"}})
}

// ShareDevice lets the container open a character device of the host's, through a node of its own at the same path.
func (r *Root) ShareDevice(path string) error {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	dir, err := r.NewTree()
	if err != nil {
		return err
	}
	node := Tree{filepath.Join(dir.path, "node")}
	err = errors.Join(unix.Mount("tmpfs", dir.path, "tmpfs", unix.MS_NOSUID, "mode=0711"), // the stage has no devices
		unix.Mknod(node.path, unix.S_IFCHR, int(st.Rdev)), os.Chmod(node.path, 0o666))
	if err != nil {
		return fmt.Errorf("make a node for %s: %w", path, err)
	}
	r.devices = append(r.devices, specs.LinuxDeviceCgroup{
		Allow: true, Type: "c", Major: new(int64(unix.Major(st.Rdev))), Minor: new(int64(unix.Minor(st.Rdev))), Access: "rw",
	})
	return r.Share(node, path, true)
}
