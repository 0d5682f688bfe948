package workspace

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/caller"
)

// layers reads an overlay that is not mounted. What the upper layer holds is hostile: no symlink in it is followed,
// and nothing but a regular file is opened.
type layers struct {
	upper, base layer
	live        layer // the project on the host; it may be gone
}

type layer struct {
	root *os.Root
	as   *caller.Caller // whose rights it is read with, if not ours
}

// node is an entry of one layer.
type node struct {
	layer layer
	path  string
	fs.FileInfo
}

// directory is a directory as the sandbox saw it.
type directory struct {
	upper, lower       string // its paths in the layers
	hasUpper, hasLower bool
}

var topDirectory = directory{hasUpper: true, hasLower: true}

func openLayers(dir, project string, who caller.Caller) (l layers, err error) {
	if l.upper.root, err = os.OpenRoot(filepath.Join(dir, upperLayer)); err != nil {
		return l, err
	}
	if l.base.root, err = os.OpenRoot(filepath.Join(dir, baseLayer)); err != nil {
		return l, errors.Join(err, l.upper.root.Close())
	}
	l.live.as = &who
	_ = who.Do(func() (err error) { l.live.root, err = os.OpenRoot(project); return err })
	return l, nil
}

func (l layers) close() {
	for _, one := range []layer{l.upper, l.base, l.live} {
		if one.root != nil {
			one.root.Close()
		}
	}
}

func (l layer) do(f func() error) error {
	if l.root == nil {
		return fs.ErrNotExist
	}
	if l.as != nil {
		return l.as.Do(f)
	}
	return f()
}

func isAbsent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) }

// find returns nil for what is not there.
func (l layer) find(file string) (n *node, err error) {
	err = l.do(func() error {
		info, err := l.root.Lstat("./" + file)
		if err == nil {
			n = &node{l, file, info}
		}
		return err
	})
	if isAbsent(err) {
		return nil, nil
	}
	return n, err
}

// list adds the entries of dir that are not in nodes yet. The caller knows that dir is no symlink.
func (l layer) list(dir string, nodes map[string]*node) error {
	err := l.do(func() error {
		f, err := l.root.OpenFile("./"+dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		defer f.Close()
		infos, err := f.Readdir(-1)
		for _, info := range infos {
			if nodes[info.Name()] == nil {
				nodes[info.Name()] = &node{l, path.Join(dir, info.Name()), info}
			}
		}
		return err
	})
	if isAbsent(err) {
		return nil
	}
	return err
}

func (n *node) isDir() bool { return n != nil && n.IsDir() }

// isFile reports whether n is something that git keeps: a regular file or a symlink.
func (n *node) isFile() bool {
	return n != nil && (n.Mode().IsRegular() || n.Mode().Type() == fs.ModeSymlink)
}

func (n *node) size() int64 {
	if n == nil {
		return 0
	}
	return n.Size()
}

// bornAfter reports whether n was made after the last change to other. Without birth times, it was not.
func (n *node) bornAfter(other *node) bool {
	dir, err := n.layer.root.OpenFile("./"+parentOf(n.path), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return false
	}
	defer dir.Close()
	var st unix.Statx_t
	_ = unix.Statx(int(dir.Fd()), n.Name(), unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &st)
	return time.Unix(st.Btime.Sec, int64(st.Btime.Nsec)).After(time.Unix(other.Sys().(*syscall.Stat_t).Ctim.Unix()))
}

func (n *node) attribute(name string) string {
	f, err := n.layer.root.OpenFile(n.path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	value := make([]byte, unix.PathMax)
	size, _ := unix.Fgetxattr(int(f.Fd()), name, value) // most have none
	return string(value[:max(size, 0)])
}

// open returns a file's content, or a symlink's target.
func (n *node) open() (content io.ReadCloser, err error) {
	err = n.layer.do(func() error {
		if n.Mode().Type() == fs.ModeSymlink {
			target, err := n.layer.root.Readlink(n.path)
			content = io.NopCloser(strings.NewReader(target))
			return err
		}
		f, err := n.layer.root.OpenFile(n.path, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		if info, err := f.Stat(); err != nil || !os.SameFile(info, n.FileInfo) || info.Size() != n.Size() {
			f.Close()
			return fmt.Errorf("%q is being changed; try again", n.path)
		}
		content = struct {
			io.Reader
			io.Closer
		}{io.LimitReader(f, n.Size()), f}
		return nil
	})
	return content, err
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
	_, err = io.CopyN(w, content, n.Size())
	return err
}

// text returns the content of a small regular file, and otherwise "".
func (n *node) text() string {
	const most = 64 << 20
	var b strings.Builder
	if n == nil || !n.Mode().IsRegular() || n.Size() > most || n.copyTo(&b) != nil {
		return ""
	}
	return b.String()
}

// entries lists d. Whiteouts are listed too, as nodes that are neither files nor directories.
func (l layers) entries(d directory, withLive bool) (map[string]*node, error) {
	nodes := map[string]*node{}
	if d.hasUpper {
		if err := l.upper.list(d.upper, nodes); err != nil {
			return nil, err
		}
	}
	if !d.hasLower {
		return nodes, nil
	}
	if err := l.base.list(d.lower, nodes); err != nil || !withLive || l.sealed(d.lower) {
		return nodes, err
	}
	return nodes, l.live.list(d.lower, nodes)
}

// onHost finds a file of the project as it is now. One that cannot be read, or lies behind a symlink, is not there.
func (l layers) onHost(file string) *node {
	if dir := parentOf(file); dir != "" && !l.onHost(dir).isDir() {
		return nil
	}
	n, _ := l.live.find(file)
	return n
}

// sealed reports whether the baseline has all of dir.
func (l layers) sealed(dir string) bool {
	for ; dir != ""; dir = parentOf(dir) {
		if n, _ := l.base.find(dir); n.isDir() && n.attribute(opaqueAttribute) == "y" {
			return true
		}
	}
	return false
}

// lookup finds one name in d, in the upper layer or the baseline.
func (l layers) lookup(d directory, name string) (n *node, err error) {
	if d.hasUpper {
		n, err = l.upper.find(path.Join(d.upper, name))
	}
	if n == nil && err == nil && d.hasLower {
		return l.base.find(path.Join(d.lower, name))
	}
	return n, err
}

// enter returns the directory n in d. One that was renamed has a redirect, which says where its lower part is.
func (l layers) enter(d directory, n *node) directory {
	if !n.isDir() {
		return directory{}
	}
	if n.layer != l.upper {
		return directory{lower: n.path, hasLower: true}
	}
	inner := directory{upper: n.path, hasUpper: true, lower: path.Join(d.lower, n.Name()), hasLower: d.hasLower}
	if redirect := n.attribute(redirectAttribute); strings.HasPrefix(redirect, "/") {
		inner.lower, inner.hasLower = redirect[1:], true
	} else if redirect != "" {
		inner.lower = path.Join(d.lower, redirect)
	}
	if under, _ := l.base.find(inner.lower); n.attribute(opaqueAttribute) == "y" || under != nil && !under.isDir() {
		inner.hasLower = false
	}
	return inner
}

// walk follows a path from d.
func (l layers) walk(d directory, file string) (directory, *node) {
	var n *node
	for name := range strings.SplitSeq(file, "/") {
		if name != "" {
			n, _ = l.lookup(d, name) // what cannot be read is not there
			d = l.enter(d, n)
		}
	}
	return d, n
}
