// Package layer unpacks an image's layer into a directory that overlayfs can stack.
//
// A layer is hostile. Extract works by descriptor (tree.go), needs no privilege beyond changing owners, and uses the
// same memory however many entries the layer has. Nothing else may change the directory meanwhile.
package layer

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/runtime"
)

// Target is where a layer is unpacked.
type Target struct {
	Root      *os.File // an empty directory
	Lower     *os.File // the layers below, merged; nil if there are none, or with Alone
	Alone     bool     // the layers below are unknown, so the result must hold over any
	Budget    *Budget
	OnHost    func(runtime.Owner) runtime.Owner // maps an owner in the layer to the one on disk
	SetOpaque func(dir *os.File) error          // has a privileged process call this package's SetOpaque
}

type extractor struct {
	Target
	tree       tree
	image      merged
	buffer     []byte
	hasMarkers bool

	// Consecutive entries mostly share a parent, so it stays open. Its name is forgotten whenever a path may have
	// changed its meaning.
	parent     *directory
	parentName string
}

// implied describes a directory that a layer uses but does not list, and that no lower layer has.
var implied = &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}

// Extract unpacks the tar stream. Devices, FIFOs, extended attributes and the setuid and setgid bits of programs are
// left out.
func Extract(stream io.Reader, to Target) error {
	x := &extractor{Target: to, tree: tree(to.Root.Fd()), buffer: make([]byte, 256<<10)}
	x.image = merged{own: x.tree, lower: to.Lower, alone: to.Alone}
	err := errors.Join(x.addAll(tar.NewReader(stream)), x.leave())
	if err != nil || !x.hasMarkers {
		return err
	}
	root, err := x.tree.openDirectory("/")
	if err != nil {
		return err
	}
	return errors.Join(x.applyMarkers(root, false), root.close())
}

func (x *extractor) addAll(archive *tar.Reader) error {
	if err := x.enter("/"); err != nil {
		return err
	}
	if err := x.own(x.parent.fd, implied); err != nil {
		return err
	}
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		if err := x.add(header, archive); err != nil {
			return explain(header.Name, err)
		}
	}
}

// explain names the file once, as the layer does.
func explain(name string, err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno
	}
	return fmt.Errorf("%.200q: %w", name, err)
}

// clean returns name as an absolute path in the layer.
func clean(name string) (string, error) {
	if !filepath.IsLocal(filepath.Clean(strings.TrimLeft(name, "/"))) {
		return "", errors.New("it leads out of the image's root")
	}
	if len(name) >= unix.PathMax {
		return "", unix.ENAMETOOLONG
	}
	return filepath.Clean("/" + name), nil
}

func (x *extractor) add(h *tar.Header, content io.Reader) error {
	name, err := clean(h.Name)
	if err == nil {
		err = x.Budget.spend(x.tree, h.Size)
	}
	base := filepath.Base(name)
	switch {
	case err != nil || h.Typeflag == tar.TypeXGlobalHeader:
		return err
	case base != opaqueName && strings.Contains(name, "/"+metaPrefix):
		return nil
	case name == "/" && h.Typeflag != tar.TypeDir:
		return errors.New("the image's root must be a directory")
	}
	if err := x.enter(filepath.Dir(name)); err != nil {
		return err
	}
	switch hidden, isWhiteout := strings.CutPrefix(base, whiteoutPrefix); {
	case name == "/":
		return x.describe(x.parent, h)
	case base == opaqueName:
		return x.markOpaque(x.parent)
	case isWhiteout:
		return x.whiteOut(x.parent, hidden)
	}

	err = x.create(base, h, content)
	if errors.Is(err, unix.EEXIST) { // the later entry counts
		x.parentName = ""
		if err = x.parent.remove(base); err == nil {
			err = x.create(base, h, content)
		}
	}
	return err
}

// enter makes name the parent. It follows symlinks, and makes the directories that the layer did not list.
func (x *extractor) enter(name string) error {
	if name == x.parentName {
		return nil
	}
	if err := x.leave(); err != nil {
		return err
	}
	parent, err := x.tree.openDirectory(name)
	if err != nil {
		var path string
		if path, err = x.image.resolve(name); err == nil {
			parent, err = x.makeImplied(path)
		}
	}
	if err == nil {
		x.parent, x.parentName = parent, name
	}
	return err
}

func (x *extractor) leave() error {
	parent := x.parent
	if parent == nil {
		return nil
	}
	x.parent, x.parentName = nil, ""
	return parent.close()
}

// makeImplied opens the directory at a path that has no symlinks, and makes it if need be.
func (x *extractor) makeImplied(path string) (*directory, error) {
	dir, err := x.tree.openDirectory(path)
	name := filepath.Base(path)
	switch {
	case path == "/" || !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR):
		return dir, err
	case name == opaqueName:
		return nil, errors.New("it uses the name of an opaque whiteout for a directory")
	}
	parent, err := x.makeImplied(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	header, err := x.impliedHeader(path)
	if err == nil {
		err = x.Budget.spend(x.tree, 0)
	}
	if err == nil {
		err = x.makeDirectory(parent, name, header)
	}
	if errors.Is(err, unix.EEXIST) {
		err = unix.ENOTDIR
	}
	if err := errors.Join(err, parent.close()); err != nil {
		return nil, err
	}
	return x.tree.openDirectory(path)
}

// create makes name in the parent. It never follows a symlink that is there, but fails with EEXIST.
func (x *extractor) create(name string, h *tar.Header, content io.Reader) (err error) {
	switch h.Typeflag {
	case tar.TypeDir:
		return x.makeDirectory(x.parent, name, h)
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		err = x.write(name, h, content)
	case tar.TypeSymlink:
		x.parentName = ""
		err = x.symlink(name, h)
	case tar.TypeLink:
		x.parentName = "" // it may be one more name of a symlink
		return x.link(name, h.Linkname)
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		return nil
	default:
		return fmt.Errorf("it has the unknown type %q", h.Typeflag)
	}
	if err != nil {
		return err
	}
	return x.parent.setTime(name, mtime(h))
}

// makeDirectory keeps a directory that is there. One that replaces a whiteout goes on hiding the lower layers.
func (x *extractor) makeDirectory(parent *directory, name string, h *tar.Header) error {
	if parent.depth >= maxDepth {
		return errTooDeep
	}
	existing, err := parent.typeOf(name)
	if err == nil && existing == typeWhiteout {
		err = parent.remove(name)
	}
	if err == nil && existing != typeDirectory {
		err = unix.Mkdirat(parent.fd, name, 0o700)
	}
	if err != nil {
		return err
	}
	return parent.within(name, func(dir *directory) error {
		if existing == typeWhiteout {
			if err := x.markOpaque(dir); err != nil {
				return err
			}
		}
		return x.describe(dir, h)
	})
}

// describe gives an open directory its owner, mode and time.
func (x *extractor) describe(dir *directory, h *tar.Header) error {
	if h != implied {
		dir.mtime = mtime(h)
	}
	return x.own(dir.fd, h)
}

func (x *extractor) write(name string, h *tar.Header, content io.Reader) error {
	fd, err := unix.Openat(x.parent.fd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	// The wrapper hides File.ReadFrom, which would take a new buffer for each file.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, x.buffer)
	return errors.Join(err, x.own(fd, h), file.Close())
}

func (x *extractor) symlink(name string, h *tar.Header) error {
	if err := unix.Symlinkat(h.Linkname, x.parent.fd, name); err != nil {
		return err
	}
	owner := x.owner(h)
	return unix.Fchownat(x.parent.fd, name, owner.UID, owner.GID, unix.AT_SYMLINK_NOFOLLOW)
}

func (x *extractor) link(name, to string) error {
	source, err := clean(to)
	if err != nil {
		return err
	}
	path, err := x.image.resolve(filepath.Dir(source))
	if err != nil {
		return err
	}
	fromLower := func() error {
		err := x.copyUp(name, filepath.Join(path, filepath.Base(source)))
		if errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("it is a hard link to %.200q, which is not in the image", to)
		}
		return err
	}
	from, err := x.tree.openDirectory(path)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return fromLower()
	} else if err != nil {
		return err
	}
	defer from.file.Close()                   // nothing in it changes through this descriptor
	sourceName := filepath.Base("." + source) // for the root, this is "." and not "/"
	switch existing, err := from.typeOf(sourceName); {
	case err != nil:
		return err
	case existing == typeMissing || existing == typeWhiteout || sourceName == opaqueName:
		return fromLower()
	case sourceName == name && sameFile(from.file, x.parent.file):
		return nil
	}
	return unix.Linkat(from.fd, sourceName, x.parent.fd, name, 0) // with no flag, a symlink is linked and not followed
}

func sameFile(a, b *os.File) bool {
	first, _ := a.Stat() // an error gives nil, which is not the same as anything
	second, _ := b.Stat()
	return os.SameFile(first, second)
}

func (x *extractor) owner(h *tar.Header) runtime.Owner {
	const nobody, lastID = 65534, 65535
	known := func(id int) int {
		if id < 0 || id > lastID {
			return nobody
		}
		return id
	}
	return x.OnHost(runtime.Owner{UID: known(h.Uid), GID: known(h.Gid)})
}

// own sets the owner and mode of an open file or directory.
func (x *extractor) own(fd int, h *tar.Header) error {
	owner := x.owner(h)
	if err := unix.Fchown(fd, owner.UID, owner.GID); err != nil {
		return err
	}
	mode := uint32(h.Mode & 0o777)
	if h.Typeflag == tar.TypeDir {
		mode |= uint32(h.Mode & (unix.S_ISVTX | unix.S_ISGID))
	}
	return unix.Fchmod(fd, mode)
}

func mtime(h *tar.Header) unix.Timespec {
	return unix.Timespec{Sec: h.ModTime.Unix(), Nsec: int64(h.ModTime.Nanosecond())}
}
