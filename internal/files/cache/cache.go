// Package cache keeps directories that are costly to make, for any number of processes at once.
package cache

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/sys/disk"
	"sbxd/runtime"
)

// Dir is a directory of entries. Each is a directory, which appears whole or not at all.
type Dir string

// unfinished ends the name of an entry that is being built or removed.
const unfinished = ".partial"

// Entry cannot be pruned until it is closed.
type Entry struct {
	Path string
	lock *os.File
}

// Close lets the entry go.
func (e *Entry) Close() error { return e.lock.Close() }

// Key makes a key of whatever an entry depends on.
func Key(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(h, "%d %s", len(part), part)
	}
	return hex.EncodeToString(h.Sum(nil)[:16])
}

// Find returns the entry, or an error that is fs.ErrNotExist. A key is a file name.
func (d Dir) Find(key string) (*Entry, error) {
	path := filepath.Join(string(d), key)
	lock, err := disk.AwaitLock(context.Background(), path, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	return &Entry{path, lock}, nil
}

// Get returns the entry. If there is none, build fills an empty directory; others who want it meanwhile wait.
func (d Dir) Get(ctx context.Context, key string, build func(dir string) error) (*Entry, error) {
	for {
		entry, err := d.Find(key)
		if !errors.Is(err, fs.ErrNotExist) {
			return entry, err
		}
		if err := d.build(ctx, filepath.Join(string(d), key), build); err != nil {
			return nil, err
		}
	}
}

func (d Dir) build(ctx context.Context, path string, build func(dir string) error) error {
	partial := path + unfinished
	if err := os.MkdirAll(partial, 0o700); err != nil {
		return err
	}
	lock, err := disk.AwaitLock(ctx, partial, unix.LOCK_EX)
	if errors.Is(err, fs.ErrNotExist) { // another has finished, or given up
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Close()
	defer disk.RemoveAll(partial) //nolint:errcheck // What is left is removed by the next build, or by prune.
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	content := filepath.Join(partial, "content")
	if err := errors.Join(disk.RemoveAll(content), os.Mkdir(content, 0o755)); err != nil {
		return err
	}
	if err := build(content); err != nil {
		return err
	}
	if err := unix.Syncfs(int(lock.Fd())); err != nil { // or a power cut could leave an entry of empty files
		return os.NewSyscallError("write "+path, err)
	}
	return os.Rename(content, path)
}

// Prune removes the entries that are neither in use nor pinned, and returns the space that this freed.
func (d Dir) Prune() (freed int64, err error) { return d.PruneIf(func(string) bool { return true }) }

// PruneIf is Prune for the entries whose keys are unwanted.
func (d Dir) PruneIf(unwanted func(key string) bool) (freed int64, err error) {
	entries, _ := os.ReadDir(string(d)) // there may never have been one
	for _, entry := range entries {
		path := filepath.Join(string(d), entry.Name())
		lock, busy := disk.Lock(path, unix.LOCK_EX|unix.LOCK_NB)
		if busy != nil {
			continue
		}
		if runtime.Pinned(path) || !unwanted(entry.Name()) {
			lock.Close()
			continue
		}
		doomed := strings.TrimSuffix(path, unfinished) + fmt.Sprintf(".%d%s", time.Now().UnixNano(), unfinished)
		if failure := os.Rename(path, doomed); failure != nil {
			err = errors.Join(err, failure)
		} else {
			freed += disk.Usage(doomed)
			err = errors.Join(err, disk.RemoveAll(doomed))
		}
		lock.Close()
	}
	return freed, err
}
