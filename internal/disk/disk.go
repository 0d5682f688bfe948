// Package disk locks and measures sbxd's own directories.
package disk

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Lock takes a flock(2) on the file or directory at path. If that was moved or removed meanwhile, it fails with fs.ErrNotExist.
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

// Usage returns the space that the paths take, with all below them. It follows no symlink, and counts a file once.
func Usage(paths ...string) (bytes int64) {
	seen := map[uint64]bool{}
	for _, path := range paths {
		bytes += usage(unix.AT_FDCWD, path, seen)
	}
	return bytes
}

// usage works by descriptor, because a workload can nest directories beyond any path's length.
func usage(parent int, name string, seen map[uint64]bool) int64 {
	var st unix.Stat_t
	if unix.Fstatat(parent, name, &st, unix.AT_SYMLINK_NOFOLLOW) != nil || seen[st.Ino] {
		return 0
	}
	const blockSize, inodeSize = 512, 256
	bytes := st.Blocks*blockSize + inodeSize
	if st.Mode&unix.S_IFMT != unix.S_IFDIR {
		if st.Nlink > 1 {
			seen[st.Ino] = true
		}
		return bytes
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return bytes
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	names, _ := dir.Readdirnames(-1) // what goes meanwhile takes no space
	for _, name := range names {
		bytes += usage(fd, name, seen)
	}
	return bytes
}
