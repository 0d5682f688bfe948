package changes

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/sys/disk"
	"sbxd/internal/sys/subpath"
)

// layer is one directory tree of an overlay. What it holds is hostile: no symlink in it is followed, and nothing but a
// regular file is opened.
type layer struct {
	root *os.File // nil if the tree is gone
	// err is the first failure to look something up. That then seems absent, so a result is good only if err is nil.
	err error
	// system says that it may have directories of the host's root, which are as closed to the sandbox as to the worker.
	system bool

	recent []openDir // the last one used comes first
}

// node is an entry of a layer.
type node struct {
	layer     *layer
	dir, name string // apart, so that the entries of a deep directory share its path
	mode      fs.FileMode
	size      int64
	allocated int64
	inode     inode
	born      int64 // in nanoseconds; zero if the filesystem has no birth times
	changed   int64
	modified  int64
}

type inode struct{ device, number uint64 }

func isAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func (l *layer) note(file string, err error) {
	isClosed := l.system && errors.Is(err, unix.EACCES)
	if err != nil && !isAbsent(err) && !isClosed && l.err == nil {
		l.err = fmt.Errorf("read %.200q: %w", file, err)
	}
}

// open opens a path of any length.
func (l *layer) open(file string, flags uint64) (*os.File, error) {
	dir, err := l.dir(subpath.Parent(file))
	if err != nil {
		return nil, err
	}
	return openBelow(dir, nameOf(file), flags)
}

func openBelow(top *os.File, file string, flags uint64) (*os.File, error) {
	dir := int(top.Fd())
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS}
	for len(file) >= unix.PathMax {
		first := subpath.Parent(file[:unix.PathMax])
		inner, err := unix.Openat2(dir, first, &how)
		if err != nil {
			return nil, err
		}
		defer unix.Close(inner)
		dir, file = inner, file[len(first)+1:]
	}
	how.Flags = flags | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Openat2(dir, cmp.Or(file, "."), &how)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), file), nil
}

// stat describes an entry of the directory at, or at itself if entry is empty. The caller names the node.
func (l *layer) stat(at *os.File, entry string) (*node, error) {
	var st unix.Statx_t
	const flags, fields = unix.AT_SYMLINK_NOFOLLOW | unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS | unix.STATX_BTIME
	if err := unix.Statx(int(at.Fd()), entry, flags, fields, &st); err != nil {
		return nil, err
	}
	mode := fs.FileMode(st.Mode).Perm()
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
	case unix.S_IFDIR:
		mode |= fs.ModeDir
	case unix.S_IFLNK:
		mode |= fs.ModeSymlink
	default:
		mode |= fs.ModeIrregular
	}
	const blockSize = 512
	nanoseconds := func(t unix.StatxTimestamp) int64 { return time.Unix(t.Sec, int64(t.Nsec)).UnixNano() }
	return &node{
		layer: l, mode: mode, size: int64(st.Size), allocated: int64(st.Blocks) * blockSize,
		inode: inode{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino},
		born:  nanoseconds(st.Btime), changed: nanoseconds(st.Ctime), modified: nanoseconds(st.Mtime),
	}, nil
}

// find returns nil for what is not there, or lies behind a symlink.
func (l *layer) find(file string) *node {
	parent, name := subpath.Parent(file), nameOf(file)
	dir, err := l.dir(parent)
	if name == ".." {
		err = unix.EXDEV // as openat2 says of a path that may lead out
	}
	var n *node
	if err == nil {
		n, err = l.stat(dir, name)
	}
	if err != nil {
		l.note(file, err)
		return nil
	}
	n.dir, n.name = parent, name
	return n
}

// list adds the entries of dir that are not in nodes yet.
func (l *layer) list(dir string, nodes map[string]*node) {
	f, err := l.open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		l.note(dir, err)
		return
	}
	defer f.Close()
	names, err := f.Readdirnames(-1)
	l.note(dir, err)
	for _, name := range names {
		if nodes[name] != nil {
			continue
		}
		n, err := l.stat(f, name)
		if err != nil {
			l.note(join(dir, name), err)
			continue
		}
		n.dir, n.name, nodes[name] = dir, name, n
	}
}

func nameOf(file string) string { return file[strings.LastIndexByte(file, '/')+1:] }

// join is path.Join for a clean directory and one name. Cleaning a deep path again for each file would be costly.
func join(dir, name string) string {
	if dir == "" || name == "" {
		return dir + name
	}
	return dir + "/" + name
}

func (n *node) path() string { return join(n.dir, n.name) }

func (n *node) isDir() bool { return n != nil && n.mode.IsDir() }

func (n *node) isRegular() bool { return n != nil && n.mode.IsRegular() }

func (n *node) isSymlink() bool { return n != nil && n.mode.Type() == fs.ModeSymlink }

// isFile reports whether n is something that git stores: a regular file or a symlink.
func (n *node) isFile() bool { return n.isRegular() || n.isSymlink() }

// length is the size of n, or zero for nil.
func (n *node) length() int64 {
	if n == nil {
		return 0
	}
	return n.size
}

// stored returns the size of n without its holes.
func (n *node) stored() int64 {
	if !n.isRegular() || n.allocated >= n.size {
		return n.length()
	}
	// A filesystem that compresses also allocates less than the size, so the holes have to be looked for.
	f, err := n.openRegular()
	if err != nil {
		return n.allocated
	}
	defer f.Close()
	var stored int64
	for start, end := range disk.DataRanges(f, n.size) {
		stored += end - start
	}
	return stored
}

// isSparse reports whether most of n is holes, which none of git's own files has.
func (n *node) isSparse() bool { return n.stored() < n.length()/2 }

// openRegular opens the very file that n describes. The sandbox may still be running, and have replaced it. It may
// also have added to it, so read no more than n.size.
func (n *node) openRegular() (*os.File, error) {
	f, err := n.layer.open(n.path(), unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("open %q: %w", n.path(), err)
	}
	now, err := n.layer.stat(f, "")
	if err != nil || !now.isRegular() || now.inode != n.inode || now.size < n.size {
		f.Close()
		return nil, fmt.Errorf("%q %w", n.path(), errChanging)
	}
	return f, nil
}

// open returns a file's content, or a symlink's target.
func (n *node) open() (io.ReadCloser, error) {
	if n.isRegular() {
		return n.openRegular()
	}
	_, target, err := n.openSameType()
	if err != nil {
		return nil, fmt.Errorf("read the link %q: %w", n.path(), err)
	}
	return target, nil
}

func (n *node) readable() bool {
	content, err := n.open()
	if err == nil {
		content.Close()
	}
	return err == nil
}

// copyTo writes the content of n, which is empty for nil.
func (n *node) copyTo(w io.Writer) error {
	if n == nil {
		return nil
	}
	content, err := n.open()
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = io.CopyN(w, content, n.size)
	return err
}

// text returns the current content of a regular file, and "" for anything else. It is not ok if the file has more than limit
// bytes, is sparse, or cannot be read.
func (n *node) text(limit int64) (text string, ok bool) {
	if !n.isRegular() {
		return "", true
	}
	n, content, err := n.openCurrent()
	if n == nil {
		return "", err == nil
	}
	defer content.Close()
	if !n.isRegular() {
		return "", true
	}
	if n.size > limit || n.isSparse() {
		return "", false
	}
	var b strings.Builder
	b.Grow(int(n.size))
	if _, err := io.Copy(&b, io.LimitReader(content, n.size)); err != nil {
		return "", false
	}
	return b.String(), true
}
