package apply

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/sys/subpath"
)

// project is the directory that is changed. No symlink in it is followed: one could lead anywhere, such as to git's hooks.
type project struct{ root *os.File }

func isAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func pathError(operation, file string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %.200q: %w", operation, file, err)
}

// at calls use with the directory and the name of a file.
func (p project) at(file string, use func(dir int, name string) error) error {
	how := unix.OpenHow{
		Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	}
	dir, err := unix.Openat2(int(p.root.Fd()), cmp.Or(subpath.Parent(file), "."), &how)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return use(dir, path.Base(file))
}

func (p project) open(file string, flags int, mode fs.FileMode) (opened *os.File, err error) {
	err = p.at(file, func(dir int, name string) error {
		fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, uint32(mode))
		if err == nil {
			opened = os.NewFile(uintptr(fd), file)
		}
		return err
	})
	return opened, pathError("open", file, err)
}

func (p project) list(dir string) ([]string, error) {
	f, err := p.open(dir, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(-1)
}

// stat returns nil for what is not there, or lies behind a symlink.
func (p project) stat(file string) (fs.FileInfo, error) {
	f, err := p.open(file, unix.O_PATH, 0)
	if isAbsent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Stat()
}

// observed is a file of the project, as it was at one moment.
type observed struct {
	info    fs.FileInfo
	version *Version // nil for anything but a regular file or a symlink
	recent  bool     // it was written so shortly before that another write may leave its time the same
	// inOverlay says that a rename may give it another inode number, so that only its content identifies it.
	inOverlay bool
}

func (o observed) withoutText() observed {
	o.version = o.version.withoutText()
	return o
}

func (p project) observe(file string) (o observed, err error) {
	o.info, err = p.stat(file)
	if err != nil || o.info == nil {
		return o, err
	}
	o.recent = time.Since(o.info.ModTime()) < 2*time.Second
	var content *Source
	switch o.info.Mode().Type() {
	case 0:
		open := func() (io.ReadCloser, error) { return p.open(file, unix.O_RDONLY|unix.O_NONBLOCK, 0) }
		content = &Source{KindOf(o.info.Mode()), o.info.Size(), open}
	case fs.ModeSymlink:
		err = p.at(file, func(dir int, name string) error {
			target := make([]byte, unix.PathMax)
			size, err := unix.Readlinkat(dir, name, target)
			content = SourceOf(symlink, target[:max(size, 0)])
			return err
		})
	}
	if err == nil {
		o.version, err = content.describe()
	}
	return o, pathError("read", file, err)
}

// unchanged reports whether file is still what was observed. It may have been renamed since.
func (p project) unchanged(file string, was observed) bool {
	now, err := p.stat(file)
	if err != nil || now == nil || !was.inOverlay && !os.SameFile(now, was.info) ||
		now.Mode() != was.info.Mode() || now.Size() != was.info.Size() || !now.ModTime().Equal(was.info.ModTime()) {
		return false
	}
	if !was.recent && !was.inOverlay {
		return true
	}
	again, err := p.observe(file)
	return err == nil && again.version.equal(was.version)
}

func (p project) mkdir(dir string, mode uint32) error {
	err := p.at(dir, func(parent int, name string) error { return unix.Mkdirat(parent, name, mode) })
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return pathError("create", dir, err)
}

func (p project) mkdirAll(dir string) error {
	err := p.mkdir(dir, 0o777)
	if !errors.Is(err, unix.ENOENT) || subpath.Parent(dir) == "" {
		return err
	}
	if err := p.mkdirAll(subpath.Parent(dir)); err != nil {
		return err
	}
	return p.mkdir(dir, 0o777)
}

func (p project) unlink(file string, flags int) error {
	return p.at(file, func(dir int, name string) error { return unix.Unlinkat(dir, name, flags) })
}

func (p project) removeAll(file string) error {
	err := p.unlink(file, 0)
	if errors.Is(err, unix.EISDIR) {
		names, _ := p.list(file) // what is missed keeps the directory from being removed
		for _, name := range names {
			if err := p.removeAll(file + "/" + name); err != nil {
				return err
			}
		}
		err = p.unlink(file, unix.AT_REMOVEDIR)
	}
	if isAbsent(err) {
		return nil
	}
	return pathError("remove", file, err)
}

func (p project) between(from, to string, do func(fromDir int, from string, toDir int, to string) error) error {
	return p.at(from, func(fromDir int, from string) error {
		return p.at(to, func(toDir int, to string) error { return do(fromDir, from, toDir, to) })
	})
}

func (p project) rename(from, to string, flags uint) error {
	return p.between(from, to, func(fromDir int, from string, toDir int, to string) error {
		return unix.Renameat2(fromDir, from, toDir, to, flags)
	})
}

// move renames a file to a name that must be free.
func (p project) move(from, to string) error {
	err := p.rename(from, to, unix.RENAME_NOREPLACE)
	if !errors.Is(err, unix.EINVAL) { // which NFS answers to any flag
		return err
	}
	if info, err := p.stat(to); info != nil || err != nil {
		return cmp.Or[error](err, unix.EEXIST)
	}
	return p.rename(from, to, 0)
}

// exchange makes a staged file and one of the project trade places.
func (p project) exchange(staged, file string) error {
	err := p.rename(staged, file, unix.RENAME_EXCHANGE)
	if errors.Is(err, unix.EINVAL) {
		return p.exchangeInSteps(staged, file)
	}
	return err
}

// exchangeInSteps is for filesystems without RENAME_EXCHANGE. A hard link keeps the name from being free in between,
// unless one of the two is a directory.
func (p project) exchangeInSteps(staged, file string) error {
	aside := staged + ".old"
	link := func(fromDir int, from string, toDir int, to string) error {
		return unix.Linkat(fromDir, from, toDir, to, 0)
	}
	info, err := p.stat(staged)
	if err != nil || info == nil {
		return cmp.Or[error](err, unix.ENOENT)
	}
	if info.IsDir() || p.between(file, aside, link) != nil {
		if err := p.rename(file, aside, 0); err != nil {
			return err
		}
	}
	if err := p.rename(staged, file, 0); err != nil {
		return errors.Join(err, p.rename(aside, file, 0))
	}
	return p.rename(aside, staged, 0)
}
