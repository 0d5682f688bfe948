package runtime

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"
)

// privateError names a file of the host's that not every user may use. It is an fs.ErrPermission.
type privateError string

func (path privateError) Error() string {
	return string(path) + " is private on the host, so it is closed to sandboxes; choose another place"
}

func (privateError) Unwrap() error { return fs.ErrPermission }

// The bits of a mode that apply to other users.
const othersRead, othersSearch = 0o004, 0o001

// checkPublic returns a privateError for a file of the host's that lacks any of these bits.
func checkPublic(f *os.File, bits uint32) (st unix.Stat_t, err error) {
	if err := unix.Fstat(int(f.Fd()), &st); err != nil {
		return st, pathError("stat", f, "", err)
	}
	if !ownedBySandbox(st) && st.Mode&bits != bits {
		return st, privateError(f.Name())
	}
	return st, nil
}

func ownedBySandbox(st unix.Stat_t) bool { return st.Uid >= idBase && st.Uid <= idBase+idCount }

func (r Files) makeWritable(dir *os.File) error {
	st, err := checkPublic(dir, othersRead|othersSearch)
	if err != nil || ownedBySandbox(st) || r.Adopt == nil {
		return err
	}
	return r.Adopt(dir)
}

// open opens the file that path leads to, and names it by its real path.
func (r Files) open(path string, flags int) (*os.File, error) {
	resolved, err := r.resolve(path)
	if err != nil {
		return nil, err
	}
	dir, err := r.descend(filepath.Dir(resolved), walkOptions{})
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	name := filepath.Base("." + resolved)
	if flags == unix.O_PATH {
		return openAt(dir, name, flags)
	}
	return openReadable(dir, name, flags)
}

func openReadable(dir *os.File, name string, flags int) (*os.File, error) {
	f, err := openAt(dir, name, flags)
	if errors.Is(err, unix.EACCES) {
		return nil, privateError(filepath.Join(dir.Name(), name))
	} else if err != nil {
		return nil, err
	}
	if _, err := checkPublic(f, othersRead); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// walkOptions say what is done to each directory of a path.
type walkOptions struct {
	create    *Owner // those that are missing are made, for this owner
	openToAll bool
}

// walk opens the directory that path leads to.
func (r Files) walk(path string, options walkOptions) (*os.File, error) {
	resolved, err := r.resolve(path)
	if err != nil {
		return nil, err
	}
	return r.descend(resolved, options)
}

// descend follows no symlink, so it stays in the root even if that has changed since the path was resolved.
func (r Files) descend(resolved string, options walkOptions) (*os.File, error) {
	dir, err := r.lookUp("/")
	if err != nil {
		return nil, err
	}
	for name := range strings.FieldsFuncSeq(resolved, func(c rune) bool { return c == '/' }) {
		child, err := r.enter(dir, name, options)
		dir.Close()
		if err != nil {
			return nil, err
		}
		dir = child
	}
	return dir, nil
}

func (r Files) enter(parent *os.File, name string, options walkOptions) (*os.File, error) {
	dir, err := openAt(parent, name, unix.O_PATH|unix.O_DIRECTORY)
	if errors.Is(err, fs.ErrNotExist) && options.create != nil {
		return r.mkdir(parent, name, *options.create)
	} else if err != nil {
		return nil, err
	}
	st, err := checkPublic(dir, othersSearch)
	// The host's /usr seems to be the sandbox's own, but the kernel keeps its private directories closed.
	if err == nil && st.Mode&othersSearch == 0 && unix.Fstatat(int(dir.Fd()), ".", &st, 0) != nil {
		err = privateError(dir.Name())
	}
	switch {
	case errors.Is(err, fs.ErrPermission) && r.Cover != nil:
		if err = r.Cover(dir); err == nil {
			dir.Close()
			return enterCover(parent, name, options)
		}
	case err == nil && options.openToAll && st.Mode&othersSearch == 0:
		err = pathError("chmod", dir, "", unix.Fchmodat(int(dir.Fd()), ".", st.Mode&0o7777|0o011, 0))
	}
	if err != nil {
		dir.Close()
		return nil, err
	}
	return dir, nil
}

// enterCover treats a cover like a directory that has just been made.
func enterCover(parent *os.File, name string, options walkOptions) (*os.File, error) {
	if options.create == nil {
		return openNew(parent, name, Owner{})
	}
	return openNew(parent, name, *options.create)
}

func (r Files) mkdir(parent *os.File, name string, owner Owner) (*os.File, error) {
	if err := r.makeWritable(parent); err != nil {
		return nil, err
	}
	err := unix.Mkdirat(int(parent.Fd()), name, 0o755)
	if errors.Is(err, fs.ErrExist) { // libcontainer makes mount points meanwhile
		return r.enter(parent, name, walkOptions{})
	} else if err != nil {
		return nil, pathError("mkdir", parent, name, err)
	}
	return openNew(parent, name, owner)
}

// openNew opens a directory that has just been made, and gives it to owner.
func openNew(parent *os.File, name string, owner Owner) (*os.File, error) {
	dir, err := openAt(parent, name, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	owner = owner.OnHost()
	if err := unix.Fchownat(int(dir.Fd()), "", owner.UID, owner.GID, unix.AT_EMPTY_PATH); err != nil {
		dir.Close()
		return nil, pathError("chown", parent, name, err)
	}
	return dir, nil
}

// openAt opens one name in dir, and does not follow it.
func openAt(dir *os.File, name string, flags int) (*os.File, error) {
	fd, err := unix.Openat(int(dir.Fd()), name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, pathError("open", dir, name, err)
	}
	return os.NewFile(uintptr(fd), filepath.Join(dir.Name(), name)), nil
}

func pathError(op string, dir *os.File, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: filepath.Join(dir.Name(), name), Err: err}
}

// resolve returns path without symlinks. Unlike the kernel, it also follows those whose targets are yet to be made.
func (r Files) resolve(path string) (string, error) {
	resolved, planted, err := r.follow(path)
	if err == nil && planted && !r.workloadMayWrite(resolved) {
		return "", plantedError{path, resolved}
	}
	return resolved, err
}

// follow is resolve without its check. It also reports whether a symlink of the Workload's was on the way.
func (r Files) follow(path string) (resolved string, planted bool, err error) {
	seen := &links{files: r}
	if filepath.IsAbs(path) && path == filepath.Clean(path) {
		// Most paths have no symlink, which one look shows: it fails in another way at a symlink before the last name.
		if info, err := seen.Lstat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().Type() != fs.ModeSymlink {
			return path, false, nil
		}
	}
	resolved, err = securejoin.SecureJoinVFS("/", path, seen)
	return resolved, seen.planted, err
}

// lookUp opens a path that has no symlink before its last name.
func (r Files) lookUp(path string) (*os.File, error) {
	fd, err := unix.Openat2(int(r.Top.Fd()), path, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// links is Files as a securejoin.VFS.
type links struct {
	files   Files
	planted bool
}

func (l *links) Lstat(path string) (fs.FileInfo, error) {
	f, err := l.files.lookUp(path)
	if errors.Is(err, fs.ErrPermission) {
		return nil, fs.ErrNotExist // descend finds the directory that is closed
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Stat()
}

func (l *links) Readlink(path string) (string, error) {
	f, err := l.files.lookUp(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	var st unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &st); err != nil {
		return "", pathError("stat", f, "", err)
	}
	l.planted = l.planted || l.files.isPlanted(st)
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(int(f.Fd()), "", target)
	if err != nil {
		return "", pathError("readlink", f, "", err)
	}
	return string(target[:n]), nil
}
