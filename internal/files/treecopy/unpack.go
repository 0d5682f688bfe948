package treecopy

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrCutShort means that the stream ended early. Its writer knows why.
var ErrCutShort = errors.New("the copy was cut short")

// Destination says where a copy goes.
type Destination struct {
	Open Opener
	Path string
	Name string // what the copy is called if Path is a directory: see Name
	Sync bool   // the copy is on disk when Unpack returns

	// SkipGit, if set, protects the git directories and .git files that exist. It is called with each path of the copy
	// that is left out for that reason. A destination within one of them is an error.
	SkipGit func(path string)
}

// Unpack makes the copy as `cp -r` would. It writes nothing outside the destination or through a symlink in it, and
// replaces a file only by a whole one. Directories that exist keep their modes.
func Unpack(stream io.Reader, to Destination) error {
	u := &unpacker{archive: tar.NewReader(bufio.NewReaderSize(stream, bufferSize)), buffer: make([]byte, bufferSize)}
	err := u.unpack(to)
	defer u.parent.Close() // harmless on nil
	err = errors.Join(err, u.leave(0))
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return ErrCutShort
	}
	if err == nil && to.Sync {
		return syncFilesystem(u.parent)
	}
	return err
}

type unpacker struct {
	archive *tar.Reader
	buffer  []byte
	parent  *os.File    // of the copy
	dirs    []directory // from the copy down to the latest directory
	skipped string      // the prefix of the entries below the latest one that was left out
}

// directory is one that is being filled.
type directory struct {
	*os.File
	name string
	made *tar.Header // nil if it was there before
}

func (u *unpacker) unpack(to Destination) error {
	top, err := u.archive.Next()
	if err != nil {
		return err
	}
	parent, name, err := to.locate(top.Typeflag == tar.TypeDir)
	if err != nil {
		return err
	}
	u.parent = parent
	if to.SkipGit != nil {
		if err := checkOutsideGit(parent, name); err != nil {
			return err
		}
	}
	if err := u.create(parent, name, top); err != nil {
		return err
	}
	for {
		header, err := u.archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := u.add(header, to.SkipGit); err != nil {
			return fmt.Errorf("%.300q: %w", strings.TrimPrefix(header.Name, "./"), err)
		}
	}
}

// locate returns the directory that gets the copy, and the copy's name in it.
func (to Destination) locate(isDir bool) (*os.File, string, error) {
	if to.Name == "" || to.Name == ".." || strings.Contains(to.Name, "/") {
		return nil, "", fmt.Errorf("a copy cannot be called %.300q", to.Name)
	}
	dir, err := to.Open(to.Path, unix.O_PATH|unix.O_DIRECTORY)
	if !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) {
		return dir, to.Name, err
	}
	path := to.Path
	if isDir {
		path = strings.TrimRight(path, "/")
	}
	parent, name := split(path)
	dir, err = to.Open(parent, unix.O_PATH|unix.O_DIRECTORY)
	return dir, name, err
}

// add takes only an entry that is directly in a directory which is open.
func (u *unpacker) add(header *tar.Header, skipGit func(string)) error {
	if u.skipped != "" && strings.HasPrefix(header.Name, u.skipped) {
		return nil
	}
	names := strings.Split(header.Name, "/")
	depth := len(names) - 1
	name := names[depth]
	if depth == 0 || depth > min(len(u.dirs), maxDepth) || name == "" || name == "." || name == ".." || names[0] != topName ||
		!slices.EqualFunc(u.dirs[1:depth], names[1:depth], func(d directory, name string) bool { return d.name == name }) {
		return errors.New("it is not in a directory of the copy")
	}
	if err := u.leave(depth); err != nil {
		return err
	}
	dir := u.dirs[depth-1].File
	if skipGit != nil && belongsToGit(int(dir.Fd()), name) {
		u.skipped = header.Name + "/"
		skipGit(strings.TrimPrefix(header.Name, "./"))
		return nil
	}
	return u.create(dir, name, header)
}

// leave closes the directories from a depth down. Only now do they get their modes, which may forbid writing.
func (u *unpacker) leave(depth int) (err error) {
	for _, dir := range slices.Backward(u.dirs[depth:]) {
		if dir.made != nil {
			err = errors.Join(err, setTime(dir.File, ".", dir.made), setMode(dir.File, dir.made))
		}
		dir.Close()
	}
	u.dirs = u.dirs[:depth]
	return err
}

func (u *unpacker) create(dir *os.File, name string, header *tar.Header) error {
	switch header.Typeflag {
	case tar.TypeDir:
		return u.enter(dir, name, header)
	case tar.TypeReg, tar.TypeSymlink:
		return u.replace(dir, name, header)
	}
	return errors.New("it is not a file, a directory or a symlink")
}

func (u *unpacker) enter(parent *os.File, name string, header *tar.Header) error {
	flags := unix.O_RDONLY
	err := unix.Mkdirat(int(parent.Fd()), name, 0o700)
	if errors.Is(err, fs.ErrExist) {
		header, flags = nil, unix.O_PATH
	} else if err != nil {
		return err
	}
	dir, err := openAt(parent, name, flags|unix.O_DIRECTORY)
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return errors.New("a file or a symlink is in the way of this directory; remove it, or copy to another place")
	} else if err != nil {
		return err
	}
	u.dirs = append(u.dirs, directory{dir, name, header})
	return nil
}

// replace makes a file or a symlink under another name, and renames it once it is whole.
func (u *unpacker) replace(dir *os.File, name string, header *tar.Header) (err error) {
	fd := int(dir.Fd())
	var old unix.Statx_t
	exists := unix.Statx(fd, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE, &old) == nil
	// From another mount namespace, a rename would succeed, and take away the mount that hides or protects the file.
	if exists && old.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return errors.New("it is read-only, hidden or mounted, so it cannot be replaced; copy to another place")
	}
	if kind := old.Mode & unix.S_IFMT; exists && kind != unix.S_IFREG && kind != unix.S_IFLNK {
		return errors.New("a directory or a special file is in the way of this file; remove it, or copy to another place")
	}
	temporary := ".sbxd-cp-" + rand.Text()
	if header.Typeflag == tar.TypeSymlink {
		err = unix.Symlinkat(header.Linkname, fd, temporary)
	} else {
		err = u.writeFile(dir, temporary, header, exists)
	}
	if err == nil {
		err = setTime(dir, temporary, header)
	}
	if err == nil {
		err = unix.Renameat(fd, temporary, fd, name)
	}
	if err != nil {
		_ = unix.Unlinkat(fd, temporary, 0) // it may not have been made
	}
	return err
}

func (u *unpacker) writeFile(dir *os.File, name string, header *tar.Header, sync bool) error {
	f, err := openAt(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return err
	}
	err = u.writeData(f, header.Size)
	if err == nil {
		err = setMode(f, header)
	}
	if err == nil && sync { // or a power cut could leave neither the old file nor the new one
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// zeros is the shortest run of zeros that becomes a hole.
var zeros [32 << 10]byte

// writeData leaves holes where there are only zeros, so a sparse file stays sparse.
func (u *unpacker) writeData(f *os.File, size int64) error {
	var written int64 // the end of the last data
	for offset := int64(0); offset < size; {
		data := u.buffer[:min(int64(len(u.buffer)), size-offset)]
		if _, err := io.ReadFull(u.archive, data); err != nil {
			return err
		}
		for block := range slices.Chunk(data, len(zeros)) {
			if !bytes.Equal(block, zeros[:len(block)]) {
				if _, err := f.WriteAt(block, offset); err != nil {
					return err
				}
				written = offset + int64(len(block))
			}
			offset += int64(len(block))
		}
	}
	if written == size {
		return nil
	}
	return f.Truncate(size)
}

// setMode never sets a set-id bit. A filesystem without modes, such as FAT, refuses it.
func setMode(f *os.File, header *tar.Header) error {
	err := f.Chmod(fs.FileMode(header.Mode).Perm())
	if errors.Is(err, unix.EPERM) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

func setTime(dir *os.File, name string, header *tar.Header) error {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: header.ModTime.Unix(), Nsec: int64(header.ModTime.Nanosecond())}}
	return unix.UtimesNanoAt(int(dir.Fd()), name, times, unix.AT_SYMLINK_NOFOLLOW)
}

func syncFilesystem(dir *os.File) error {
	readable, err := openAt(dir, ".", unix.O_RDONLY)
	if err != nil { // the directory can be written but not listed
		unix.Sync()
		return nil
	}
	defer readable.Close()
	return os.NewSyscallError("sync", unix.Syncfs(int(readable.Fd())))
}
