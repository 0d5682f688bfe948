// Package workspace shares the caller's directories with a sandbox.
package workspace

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/caller"
	"sbxd/runtime"
)

// Share is a directory of the host, and how a sandbox gets it.
type Share struct {
	Source, Target string
	Mode           api.WorkspaceMode
	Caller         caller.Caller
	User           runtime.Owner // who owns the caller's files inside
	Scratch        string        // for what is written or copied
	Hidden         []string      // real paths that must not be seen
}

// Mount adds the share to root.
func (s Share) Mount(root *runtime.Root) error {
	source, err := s.Caller.Open(s.Source, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return fmt.Errorf("cannot share %s as user %d: %w", s.Source, s.Caller.UID, errors.Unwrap(err))
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	hidden, err := s.hiddenBelow(source)
	if err != nil {
		return err
	}
	tree, err := root.BindMapped(source, s.ownerOf(info.Sys().(*syscall.Stat_t)), s.User)
	if errors.Is(err, runtime.ErrNoIDMap) && s.Mode == api.ReadWrite {
		return fmt.Errorf("%w; share it as cow or ro, which copy it", err)
	}
	// An overlay cannot write below what it shows, which it would if sbxd's state were in there.
	if errors.Is(err, runtime.ErrNoIDMap) || err == nil && s.Mode == api.CopyOnWrite && hidden != nil {
		tree, err = s.copy(root, source, hidden)
		hidden = nil
	}
	if err == nil && s.Mode == api.CopyOnWrite {
		tree, err = root.Overlay(runtime.Upper{Dir: s.Scratch, Owner: s.User, Mode: info.Mode().Perm() | 0o700, Volatile: true}, tree)
	}
	if err != nil {
		return err
	}
	for _, path := range hidden {
		root.Mask(filepath.Join(s.Target, path))
	}
	return root.Share(tree, s.Target, s.Mode != api.ReadOnly)
}

// ownerOf says whose files the sandbox's user gets. Only root may act as the directory's owner, whoever that is.
func (s Share) ownerOf(dir *syscall.Stat_t) runtime.Owner {
	if s.Caller.UID == 0 {
		return runtime.Owner{UID: int(dir.Uid), GID: int(dir.Gid)}
	}
	return runtime.Owner{UID: s.Caller.UID, GID: s.Caller.GID}
}

// hiddenBelow returns the hidden paths inside dir, relative to it.
func (s Share) hiddenBelow(dir *os.File) (paths []string, err error) {
	resolved, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", dir.Fd()))
	for _, path := range s.Hidden {
		if path == resolved {
			return nil, fmt.Errorf("%s is sbxd's own, and cannot be shared", path)
		}
		if rest, ok := strings.CutPrefix(path, strings.TrimSuffix(resolved, "/")+"/"); ok {
			paths = append(paths, rest)
		}
	}
	return paths, err
}

func (s Share) copy(root *runtime.Root, source *os.File, omit []string) (runtime.Tree, error) {
	dir := filepath.Join(s.Scratch, "copy")
	if err := copyTree(s.Caller, source, dir, s.User.OnHost(), omit); err != nil {
		return runtime.Tree{}, fmt.Errorf("copy %s: %w", s.Source, err)
	}
	return root.Bind(dir)
}
