package layer

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// maxDepth is about the deepest that a path can name.
const maxDepth = 2000

var errTooDeep = fmt.Errorf("it is nested more than %d directories deep", maxDepth)

// tree is the descriptor of a layer's directory. Its methods take absolute paths in the layer.
type tree int

// open is the only way from a path to a file. The kernel refuses to follow a symlink or to leave the layer,
// so a mistake in resolving a path cannot reach another file.
func (t tree) open(path string, flags uint64) (*os.File, error) {
	fd, err := unix.Openat2(int(t), "./"+path, &unix.OpenHow{
		Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

func (t tree) lstat(path string) (fs.FileInfo, error) {
	file, err := t.open(path, unix.O_PATH|unix.O_NOFOLLOW)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Stat()
}

func (t tree) readlink(path string) (string, error) {
	file, err := t.open(path, unix.O_PATH|unix.O_NOFOLLOW)
	if err != nil {
		return "", err
	}
	defer file.Close()
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(int(file.Fd()), "", target)
	return string(target[:max(n, 0)]), err
}

// directory is an open directory of a layer. Its methods take single names.
type directory struct {
	file  *os.File
	fd    int
	depth int           // the root's is 0
	mtime unix.Timespec // close sets it, so that changing the entries leaves it alone
}

func (t tree) openDirectory(path string) (*directory, error) {
	file, err := t.open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	d := &directory{file: file, fd: int(file.Fd()), depth: strings.Count(strings.TrimSuffix(path, "/"), "/")}
	var stat unix.Stat_t
	if err := unix.Fstat(d.fd, &stat); err != nil {
		file.Close()
		return nil, err
	}
	d.mtime = stat.Mtim
	return d, nil
}

func (d *directory) open(name string) (*directory, error) {
	child, err := tree(d.fd).openDirectory(name)
	if err == nil {
		child.depth = d.depth + 1
	}
	return child, err
}

// within runs f on the subdirectory name.
func (d *directory) within(name string, f func(*directory) error) error {
	child, err := d.open(name)
	if err != nil {
		return err
	}
	return errors.Join(f(child), child.close())
}

func (d *directory) close() error {
	return errors.Join(d.setTime("", d.mtime), d.file.Close())
}

// setTime takes "" for the directory itself.
func (d *directory) setTime(name string, t unix.Timespec) error {
	return unix.UtimesNanoAt(d.fd, name, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
}

// fileType is the S_IFMT part of a mode.
type fileType uint32

const (
	typeMissing   fileType = 0
	typeDirectory fileType = unix.S_IFDIR
	typeWhiteout  fileType = unix.S_IFCHR // a layer gets no other devices
)

func (d *directory) typeOf(name string) (fileType, error) {
	var stat unix.Stat_t
	err := unix.Fstatat(d.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.ENOENT) {
		return typeMissing, nil
	}
	return fileType(stat.Mode & unix.S_IFMT), err
}

// each visits the entries, and holds only a few of their names at a time. visit may remove its entry.
func (d *directory) each(visit func(name string) error) error {
	const batch = 64
	for {
		names, err := d.file.Readdirnames(batch)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := visit(name); err != nil {
				return err
			}
		}
	}
}

// remove removes name, and all that is below it.
func (d *directory) remove(name string) error {
	err := unix.Unlinkat(d.fd, name, 0)
	if !errors.Is(err, unix.EISDIR) {
		return err
	}
	err = d.within(name, func(child *directory) error { return child.each(child.remove) })
	if err != nil {
		return err
	}
	return unix.Unlinkat(d.fd, name, unix.AT_REMOVEDIR)
}
