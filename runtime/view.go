package runtime

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// View returns a detached mount of the container's root, with all that is mounted in it and masked in it. /proc, /sys
// and /dev are empty there.
func (c *Container) View(writable bool) (*os.File, error) {
	return c.view(func(root Tree) (*os.File, error) { return root.Detach(writable) })
}

func (c *Container) view(detach func(Tree) (*os.File, error)) (view *os.File, err error) {
	err = onOwnThread(func() error {
		if err := c.copyMountNamespace(); err != nil {
			return fmt.Errorf("enter the sandbox's mounts: %w", err)
		}
		for _, dir := range []string{"/proc", "/sys", "/dev"} { // these are mount points, which the workload cannot replace
			if err := unix.Mount("tmpfs", dir, "tmpfs", unix.MS_RDONLY, "mode=0755"); err != nil {
				return fmt.Errorf("cover %s: %w", dir, err)
			}
		}
		view, err = detach(Tree{"/"})
		return err
	})
	return view, err
}

// copyMountNamespace gives this thread a private copy of the container's mounts.
func (c *Container) copyMountNamespace() error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	var entering error
	err := c.init.WithHandle(func(pidfd uintptr) { entering = unix.Setns(int(pidfd), unix.CLONE_NEWNS) })
	if err := errors.Join(err, entering); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
}

// Detach returns a copy of the tree and the mounts in it, which is attached nowhere and lasts while the file is open.
// What is read-only stays so.
func (t Tree) Detach(writable bool) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, t.path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return nil, os.NewSyscallError("open_tree", err)
	}
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NOEXEC}
	if !writable {
		attr.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr); err != nil {
		unix.Close(fd)
		return nil, os.NewSyscallError("mount_setattr", err)
	}
	return os.NewFile(uintptr(fd), "view"), nil
}
