package runtime

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// resolve follows symlinks as the sandbox would. Nothing else can change the root while it is assembled.
func (r *Root) resolve(path string) (string, error) { return securejoin.SecureJoin(r.dir, path) }

// Stat describes a file of the root.
func (r *Root) Stat(path string) (fs.FileInfo, error) {
	resolved, err := r.resolve(path)
	if err != nil {
		return nil, err
	}
	return os.Lstat(resolved)
}

// Glob returns the regular files that match, each once and by its real path. A pattern has at most one *, as a whole name.
func (r *Root) Glob(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		if dir, rest, wild := strings.Cut(pattern, "/*/"); wild {
			resolved, _ := r.resolve(dir) // what cannot be read has no matches
			children, _ := os.ReadDir(resolved)
			for _, child := range children {
				paths = append(paths, r.realFile(filepath.Join(dir, child.Name(), rest))...)
			}
		} else {
			paths = append(paths, r.realFile(pattern)...)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func (r *Root) realFile(path string) []string {
	resolved, _ := r.resolve(path) // as above
	if info, err := os.Lstat(resolved); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	return []string{strings.TrimPrefix(resolved, r.dir)}
}

// ReadFile reads a regular file of the root.
func (r *Root) ReadFile(path string) ([]byte, error) {
	resolved, err := r.resolve(path)
	if err != nil {
		return nil, err
	}
	const most = 64 << 20
	if info, err := os.Lstat(resolved); err == nil && (!info.Mode().IsRegular() || info.Size() > most) {
		return nil, fmt.Errorf("%s in the sandbox's root is not a regular file of a sensible size", path)
	}
	return os.ReadFile(resolved)
}

// MkdirAll makes the directory at path and its missing parents, for owner.
func (r *Root) MkdirAll(path string, owner Owner) error {
	resolved, err := r.resolve(path)
	if err != nil {
		return err
	}
	return mkdirAll(resolved, owner.OnHost())
}

// OpenWayTo lets any user pass through the directories above path. An image's /root, for one, is closed.
func (r *Root) OpenWayTo(path string) error {
	dir, err := r.resolve(filepath.Dir(path))
	for ; err == nil && len(dir) > len(r.dir); dir = filepath.Dir(dir) {
		if info, absent := os.Lstat(dir); absent == nil && info.IsDir() && info.Mode()&0o001 == 0 {
			err = os.Chmod(dir, info.Mode()|0o011)
		}
	}
	return err
}

func mkdirAll(dir string, owner Owner) error {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := mkdirAll(filepath.Dir(dir), owner); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chown(dir, owner.UID, owner.GID)
}

// WriteFile puts a file at path, in place of whatever is there, a symlink included.
func (r *Root) WriteFile(path string, data []byte, mode fs.FileMode, owner Owner) error {
	dir, err := r.resolve(filepath.Dir(path))
	if err != nil {
		return err
	}
	file, owner := filepath.Join(dir, filepath.Base(path)), owner.OnHost()
	if err := errors.Join(mkdirAll(dir, owner), os.RemoveAll(file)); err != nil {
		return err
	}
	if err := os.WriteFile(file, data, mode); err != nil {
		return err
	}
	return os.Chown(file, owner.UID, owner.GID)
}
