// Package layer unpacks an image's layer into a directory that overlayfs can stack.
//
// A layer is hostile, and is unpacked by root. Nothing else may be able to change the directory meanwhile.
package layer

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"sbxd/runtime"
)

const (
	whiteoutPrefix = ".wh."
	metaPrefix     = ".wh..wh." // aufs's own files
	opaqueName     = ".wh..wh..opq"
	opaqueAttr     = "trusted.overlay.opaque"
)

// Opaque reports whether the directory hides all that lower layers have there. Overlayfs ignores this on a layer's root.
func Opaque(dir string) bool {
	_, err := unix.Lgetxattr(dir, opaqueAttr, nil)
	return err == nil
}

type extractor struct {
	root   string
	budget *Budget
	buffer []byte

	// Consecutive entries mostly share a parent. It is forgotten whenever a path may have changed its meaning.
	parent struct{ name, path string }
	// These wait for the end, by their names in the layer: a later entry may put a symlink on the way to any of them.
	whiteouts []string
	dirTimes  map[string]time.Time
}

// Extract unpacks the tar stream into root, which it makes. Files get the host's ids for a sandbox's users.
// Devices, FIFOs, extended attributes and the setuid and setgid bits of programs are left out.
func Extract(stream io.Reader, root string, budget *Budget) error {
	x := &extractor{root: root, budget: budget, buffer: make([]byte, 256<<10), dirTimes: map[string]time.Time{}}
	if err := x.makeImplied(root); err != nil {
		return err
	}
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return x.finish()
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		if err := x.add(header, archive); err != nil {
			return x.explain(header.Name, err)
		}
	}
}

// explain names the file as the layer does, not by its place in the cache.
func (x *extractor) explain(name string, err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno
	}
	return fmt.Errorf("%.200q: %w", name, err)
}

// clean returns name as an absolute path in the layer.
func clean(name string) (string, error) {
	if relative := filepath.Clean(strings.TrimLeft(name, "/")); !filepath.IsLocal(relative) {
		return "", errors.New("it leads out of the image's root")
	}
	if len(name) >= unix.PathMax {
		return "", unix.ENAMETOOLONG
	}
	return filepath.Clean("/" + name), nil
}

// resolve follows symlinks on the way to name as a process in the layer would, but not one at name itself.
func (x *extractor) resolve(name string) (string, error) {
	dir, err := securejoin.SecureJoin(x.root, filepath.Dir(name))
	return filepath.Join(dir, filepath.Base(name)), err
}

// place is resolve, and makes the parents that the layer did not list.
func (x *extractor) place(name string) (string, error) {
	if dir := filepath.Dir(name); dir != x.parent.name {
		path, err := securejoin.SecureJoin(x.root, dir)
		if err == nil {
			err = x.makeImplied(path)
		}
		if err != nil {
			return "", err
		}
		x.parent.name, x.parent.path = dir, path
	}
	return filepath.Join(x.parent.path, filepath.Base(name)), nil
}

func (x *extractor) makeImplied(dir string) error {
	switch info, err := os.Lstat(dir); {
	case err == nil && !info.IsDir():
		return unix.ENOTDIR
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if dir != x.root {
		if err := x.makeImplied(filepath.Dir(dir)); err != nil {
			return err
		}
	}
	if err := x.budget.spend(x.root, "", 0); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	return own(dir, &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755})
}

func (x *extractor) add(h *tar.Header, content io.Reader) error {
	name, err := clean(h.Name)
	if err == nil {
		err = x.budget.spend(x.root, name, h.Size)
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
	path, err := x.place(name)
	if err != nil {
		return err
	}
	if base == opaqueName {
		return makeOpaque(filepath.Dir(path))
	}
	if hidden, ok := strings.CutPrefix(base, whiteoutPrefix); ok {
		if hidden == "" || hidden == "." || hidden == ".." {
			return errors.New("it is a whiteout that names no file")
		}
		x.whiteouts = append(x.whiteouts, filepath.Join(filepath.Dir(name), hidden))
		return nil
	}

	err = x.create(path, h, content)
	if errors.Is(err, fs.ErrExist) { // the later entry counts
		x.parent.name = ""
		if err = os.RemoveAll(path); err == nil {
			err = x.create(path, h, content)
		}
	}
	if err == nil && h.Typeflag == tar.TypeDir {
		x.dirTimes[name] = h.ModTime
	}
	return err
}

// create never follows a symlink at path: it fails with fs.ErrExist.
func (x *extractor) create(path string, h *tar.Header, content io.Reader) (err error) {
	switch h.Typeflag {
	case tar.TypeDir:
		if info, statErr := os.Lstat(path); statErr != nil || !info.IsDir() {
			err = os.Mkdir(path, 0o700)
		}
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		err = x.write(path, content)
	case tar.TypeSymlink:
		x.parent.name = ""
		err = os.Symlink(h.Linkname, path)
	case tar.TypeLink:
		x.parent.name = "" // it may be one more name of a symlink
		return x.link(path, h.Linkname)
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		return nil
	default:
		return fmt.Errorf("it has the unknown type %q", h.Typeflag)
	}
	if err != nil {
		return err
	}
	return errors.Join(own(path, h), setTime(path, h.ModTime))
}

func (x *extractor) write(path string, content io.Reader) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{f}, content, x.buffer) // File.ReadFrom would take a new buffer for each file
	return errors.Join(err, f.Close())
}

func (x *extractor) link(path, to string) error {
	source, err := clean(to)
	if err == nil {
		source, err = x.resolve(source)
	}
	if err != nil || source == path {
		return err
	}
	err = unix.Linkat(unix.AT_FDCWD, source, unix.AT_FDCWD, path, 0) // with no flag, a symlink is linked and not followed
	if errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("it is a hard link to %.200q, which is not in the same layer", to)
	}
	return err
}

// own sets the owner and mode of a file that was just made as h describes it.
func own(path string, h *tar.Header) error {
	const nobody, lastID = 65534, 65535
	known := func(id int) int {
		if id < 0 || id > lastID {
			return nobody
		}
		return id
	}
	owner := runtime.Owner{UID: known(h.Uid), GID: known(h.Gid)}.OnHost()
	if err := os.Lchown(path, owner.UID, owner.GID); err != nil || h.Typeflag == tar.TypeSymlink {
		return err
	}
	mode := uint32(h.Mode & 0o777)
	if h.Typeflag == tar.TypeDir {
		mode |= uint32(h.Mode & (unix.S_ISVTX | unix.S_ISGID))
	}
	return unix.Chmod(path, mode)
}

func setTime(path string, t time.Time) error {
	stamp := unix.Timespec{Sec: t.Unix(), Nsec: int64(t.Nanosecond())}
	return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW)
}

func makeOpaque(dir string) error {
	if err := unix.Lsetxattr(dir, opaqueAttr, []byte("y"), 0); err != nil {
		return fmt.Errorf("sbxd's state must be on a filesystem with extended attributes, such as ext4, XFS or Btrfs (%s)", err.Error())
	}
	return nil
}

func (x *extractor) finish() error {
	for _, name := range x.whiteouts {
		if err := x.whiteOut(name); err != nil {
			return x.explain(name, err)
		}
	}
	for name, t := range x.dirTimes {
		if path, err := x.resolve(name); err == nil {
			_ = setTime(path, t) // a later entry may have removed it
		}
	}
	return nil
}

// whiteOut hides what lower layers have at name, and leaves what this one has.
func (x *extractor) whiteOut(name string) error {
	path, err := x.resolve(name)
	if err != nil {
		return err
	}
	switch info, err := os.Lstat(path); {
	case err == nil && info.IsDir():
		return makeOpaque(path)
	case err == nil:
		return nil
	}
	// Below an opaque directory there is nothing to hide, and overlayfs would list the whiteout.
	for dir := filepath.Dir(path); strings.HasPrefix(dir, x.root); dir = filepath.Dir(dir) {
		if Opaque(dir) {
			return nil
		}
	}
	if err := unix.Mknod(path, unix.S_IFCHR, 0); !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) {
		return err
	}
	return nil // a later entry replaced its directory
}
