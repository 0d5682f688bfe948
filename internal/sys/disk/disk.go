// Package disk locks, measures and removes sbxd's own directories.
//
// A workload can nest directories to any depth, so a tree is walked with bounded descriptors, stack and memory.
package disk

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Lock takes a flock(2) on the file or directory at path. If that was moved or removed meanwhile, it fails with
// fs.ErrNotExist.
func Lock(path string, how int) (*os.File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(f.Fd()), how)
	}
	if err == nil {
		locked, _ := f.Stat()
		if now, _ := os.Stat(path); locked == nil || now == nil || !os.SameFile(locked, now) {
			err = fs.ErrNotExist
		}
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// AwaitLock is Lock, which gives up when ctx ends.
func AwaitLock(ctx context.Context, path string, how int) (*os.File, error) {
	for {
		lock, err := Lock(path, how|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return lock, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(20 * time.Millisecond):
		}
	}
}
