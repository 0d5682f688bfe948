package snapshot

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/internal/files/gitfiles"
	"sbxd/internal/sys/subpath"
	"sbxd/runtime"
)

// filter is how one of git's own files is changed as it is copied.
type filter uint8

const (
	withoutKeys       filter = iota + 1
	withGlobalIgnore         // so that `git add -A` ignores inside what it ignores outside
	withHiddenSkipped        // so that `git commit -a` does not delete what is hidden
)

// copier makes the layer that a listing describes.
//
// The layer belongs to the sandbox's user, and the worker cannot override permissions, or it could read more than the
// caller. So it takes over each directory that it has to change, and hands them all back at the end.
type copier struct {
	source, layer int
	global        string
	indexes       map[string]indexEdit // by their paths
	owner, self   runtime.Owner        // as the host sees them
	taken         map[string]bool      // the directories to hand back
}

func newCopier(l *lister, layer *os.File, owner runtime.Owner) *copier {
	return &copier{
		source: l.source, layer: int(layer.Fd()), global: l.global,
		owner: owner, self: runtime.Owner{UID: os.Geteuid(), GID: os.Getegid()}, taken: map[string]bool{},
	}
}

// update turns a layer that was made for had into one for want. If had is nil, the layer may hold anything.
// It drops from want what cannot be read.
func (c *copier) update(had, want listing) error {
	if err := c.removeOutdated(had, want); err != nil {
		return err
	}
	var files []string
	for file, it := range want {
		if old, there := had[file]; file != "" && (!there || it != old) {
			files = append(files, file)
		}
	}
	slices.Sort(files) // a directory comes before what is in it
	for _, file := range files {
		if err := c.take(subpath.Parent(file)); err != nil {
			return err
		}
		if err := c.create(file, want[file]); err != nil {
			return fmt.Errorf("%s into sbxd's state: %w", file, err)
		}
	}
	files = slices.DeleteFunc(files, func(file string) bool { return !want[file].Mode.IsRegular() })
	copied := make([]bool, len(files))
	err := inParallel(len(files), func(i int) (err error) {
		copied[i], err = c.copyFile(files[i], want[files[i]].Filter)
		return err
	})
	if err != nil {
		return err
	}
	for i, file := range files {
		if !copied[i] {
			delete(want, file)
		}
	}
	return c.handBack()
}

func (c *copier) removeOutdated(had, want listing) error {
	if had == nil {
		return c.empty("")
	}
	var outdated []string
	for file, old := range had {
		if now, stays := want[file]; !stays || now != old && (!now.Mode.IsDir() || !old.Mode.IsDir()) {
			outdated = append(outdated, file)
		}
	}
	slices.Sort(outdated)
	for _, file := range slices.Backward(outdated) {
		if err := c.remove(file); err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) remove(file string) error {
	if err := c.take(subpath.Parent(file)); err != nil {
		return err
	}
	err := unix.Unlinkat(c.layer, file, 0)
	if errors.Is(err, unix.EISDIR) {
		if err := c.empty(file); err != nil {
			return err
		}
		delete(c.taken, file)
		err = unix.Unlinkat(c.layer, file, unix.AT_REMOVEDIR)
	}
	return os.NewSyscallError("remove the earlier copy of "+file, err)
}

func (c *copier) empty(dir string) error {
	if err := c.take(dir); err != nil {
		return err
	}
	fd, err := unix.Openat(c.layer, "./"+dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open the earlier copy of "+dir, err)
	}
	f := os.NewFile(uintptr(fd), dir)
	names, err := f.Readdirnames(-1)
	f.Close()
	for _, name := range names {
		err = errors.Join(err, c.remove(path.Join(dir, name)))
	}
	return err
}

// take takes over a directory, and those above it.
func (c *copier) take(dir string) error {
	if c.taken[dir] {
		return nil
	}
	if dir != "" {
		if err := c.take(subpath.Parent(dir)); err != nil {
			return err
		}
	}
	c.taken[dir] = true
	return c.chown(dir, c.self)
}

// handBack starts with the deepest directories, which may be out of reach afterwards.
func (c *copier) handBack() error {
	for _, dir := range slices.Backward(slices.Sorted(maps.Keys(c.taken))) {
		if err := c.chown(dir, c.owner); err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) chown(file string, to runtime.Owner) error {
	err := unix.Fchownat(c.layer, file, to.UID, to.GID, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
	return os.NewSyscallError("chown the copy of "+file, err)
}

// create makes anything but a regular file.
func (c *copier) create(file string, it item) (err error) {
	switch it.Mode.Type() {
	case whiteout:
		err = unix.Mknodat(c.layer, file, unix.S_IFCHR, 0)
	case fs.ModeSymlink:
		err = unix.Symlinkat(it.Link, c.layer, file)
	case fs.ModeDir:
		return c.makeDirectory(file, uint32(it.Mode.Perm()))
	default:
		return nil
	}
	if err != nil {
		return err
	}
	return c.chown(file, c.owner)
}

func (c *copier) makeDirectory(dir string, mode uint32) error {
	err := unix.Mkdirat(c.layer, dir, mode)
	if !errors.Is(err, unix.EEXIST) {
		c.taken[dir] = true
		return err
	}
	if err := c.take(dir); err != nil {
		return err
	}
	return unix.Fchmodat(c.layer, dir, mode, 0)
}

func (c *copier) copyFile(file string, filter filter) (copied bool, err error) {
	fd, err := openBelow(c.source, file, unix.O_RDONLY|unix.O_NONBLOCK)
	if fd < 0 {
		return false, err
	}
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0) // or Go would try to poll it
	from := os.NewFile(uintptr(fd), file)
	defer from.Close()
	info, err := from.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return false, err
	}
	var content io.Reader
	switch filter {
	case withoutKeys:
		content = strings.NewReader(gitfiles.WithoutKeys(gitfiles.ReadAll(from)))
	case withGlobalIgnore:
		content = strings.NewReader(c.global + "\n" + gitfiles.ReadAll(from))
	case withHiddenSkipped:
		content = c.indexes[file].apply(c.source, file, from)
	}
	return true, c.write(file, from, content, info)
}

// copySourceFile copies a source that is a file. Its descriptor is a mount, which cannot be read from.
func (c *copier) copySourceFile(info fs.FileInfo) error {
	from, err := os.Open(fmt.Sprint("/proc/self/fd/", c.source))
	if err != nil {
		return err
	}
	defer from.Close()
	if err := c.take(""); err != nil {
		return err
	}
	return errors.Join(c.write(CopiedFile, from, nil, info), c.handBack())
}

// write copies from, or else filtered if that is not nil. It keeps the time of the last change, by which build tools decide.
func (c *copier) write(file string, from *os.File, filtered io.Reader, info fs.FileInfo) error {
	fd, err := unix.Openat(c.layer, file, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, uint32(info.Mode().Perm()))
	if err == nil {
		to := os.NewFile(uintptr(fd), file)
		if filtered != nil {
			_, err = io.Copy(to, filtered)
		} else {
			err = copyContent(to, from, info)
		}
		times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(info.ModTime().UnixNano())}
		err = errors.Join(err, unix.UtimesNanoAt(c.layer, file, times, 0), to.Chown(c.owner.UID, c.owner.GID), to.Close())
	}
	if err != nil {
		return fmt.Errorf("%s into sbxd's state: %w", file, err)
	}
	return nil
}
