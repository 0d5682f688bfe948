package layer

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"sbxd/runtime"
)

// ErrNeedsLower says that the layer's meaning depends on the layers below it, because it uses a directory or links to a
// file that it does not list. Extract returns it only if the Target has Alone set.
var ErrNeedsLower = errors.New("the layer depends on those below it")

// merged is the image as far as it has been unpacked: the layer on top of those below it.
type merged struct {
	own   tree
	lower *os.File
	alone bool
}

// resolve replaces the symlinks in path as they would be followed if the image were the root.
// The kernel cannot do that for us, because a symlink may lead to a directory that is yet to be made.
func (m merged) resolve(path string) (string, error) { return securejoin.SecureJoinVFS("/", path, m) }

// Lstat implements securejoin.VFS.
func (m merged) Lstat(path string) (fs.FileInfo, error) {
	info, err := m.own.lstat(path)
	if errors.Is(err, unix.ENOENT) {
		return m.inherited(path)
	}
	return info, err
}

// Readlink implements securejoin.VFS.
func (m merged) Readlink(path string) (string, error) {
	target, err := m.own.readlink(path)
	if errors.Is(err, unix.ENOENT) && m.lower != nil {
		return m.below().readlink(path)
	}
	return target, err
}

func (m merged) below() tree { return tree(m.lower.Fd()) }

// inherited describes the file that shows through from the lower layers at a path which this layer lacks.
func (m merged) inherited(path string) (fs.FileInfo, error) {
	if m.alone {
		return nil, ErrNeedsLower
	}
	if m.lower == nil {
		return nil, unix.ENOENT
	}
	info, err := m.below().lstat(path)
	switch {
	case errors.Is(err, unix.ELOOP), errors.Is(err, unix.ENOTDIR): // a directory of this layer has replaced another file
		return nil, unix.ENOENT
	case err != nil:
		return nil, err
	case m.hidden(path):
		return nil, unix.ENOENT
	}
	return info, nil
}

// hidden reports whether the layer has marked one of the directories above path as opaque.
func (m merged) hidden(path string) bool {
	dir, err := m.own.open("/", unix.O_PATH)
	for name := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		if err != nil {
			return false
		}
		parent := dir
		if _, err := tree(parent.Fd()).lstat(opaqueName); err == nil {
			parent.Close()
			return true
		}
		dir, err = tree(parent.Fd()).open(name, unix.O_PATH|unix.O_DIRECTORY)
		parent.Close()
	}
	if err == nil {
		dir.Close()
	}
	return false
}

// impliedHeader describes a directory that the layer uses but does not list. It stays as lower layers have it.
func (x *extractor) impliedHeader(path string) (*tar.Header, error) {
	info, err := x.image.Lstat(path)
	switch {
	case errors.Is(err, unix.ENOENT), err == nil && !info.IsDir():
		return implied, nil
	case err != nil:
		return nil, err
	}
	return x.headerOf(info, tar.TypeDir), nil
}

// headerOf returns the entry that would have made an unpacked file.
func (x *extractor) headerOf(info fs.FileInfo, kind byte) *tar.Header {
	stat, root := info.Sys().(*syscall.Stat_t), x.OnHost(runtime.Owner{})
	return &tar.Header{
		Typeflag: kind, Mode: int64(stat.Mode &^ unix.S_IFMT), ModTime: info.ModTime(),
		Uid: int(stat.Uid) - root.UID, Gid: int(stat.Gid) - root.GID,
	}
}

// copyUp stands in for a hard link to a file of a lower layer, since an overlay's layers cannot share a file.
// It fails with ENOENT if there is none.
func (x *extractor) copyUp(name, source string) error {
	if _, err := x.tree.lstat(source); !errors.Is(err, unix.ENOENT) { // the layer has removed it
		return unix.ENOENT
	}
	info, err := x.image.inherited(source)
	if err != nil {
		return err
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		h := x.headerOf(info, tar.TypeSymlink)
		if h.Linkname, err = x.image.below().readlink(source); err != nil {
			return err
		}
		return x.create(name, h, nil)
	}
	if !info.Mode().IsRegular() {
		return unix.EPERM
	}
	if err := x.Budget.spend(x.tree, info.Size()); err != nil {
		return err
	}
	content, err := x.image.below().open(source, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer content.Close()
	return x.create(name, x.headerOf(info, tar.TypeReg), struct{ io.Reader }{content})
}
