package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// maxOpen is how many levels of a tree are open at once.
	maxOpen = 32
	// maxDepth bounds the memory of a measurement, which has to remember its position in each level.
	maxDepth = 1 << 17

	openDirectory = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
)

var errMoved = errors.New("deeply nested directories keep being moved")

// declaredUsage is an extended attribute, which only root can set.
const declaredUsage = "trusted.sbxd.usage"

// Declare makes Measure count size for all that is in a directory, and not look into it.
// That is for a tree of hard links to a user's files, whose space is the user's own.
func Declare(dir string, size int64) error {
	err := unix.Lsetxattr(dir, declaredUsage, binary.BigEndian.AppendUint64(nil, uint64(max(size, 0))), 0)
	if err != nil {
		return fmt.Errorf("sbxd's state must be on a filesystem with extended attributes, and have room: %w", err)
	}
	return nil
}

func declared(dir int) (size int64, ok bool) {
	var value [8]byte
	n, err := unix.Fgetxattr(dir, declaredUsage, value[:])
	return int64(binary.BigEndian.Uint64(value[:])), err == nil && n == len(value)
}

// Usage is Measure for a figure that is only shown. It leaves out what cannot be measured.
func Usage(paths ...string) int64 {
	size, _ := Measure(paths...)
	return size
}

// Measure returns the space that the paths take, with all below them. It follows no symlink, and the hard links to a
// file share its size. With an error, the paths may take any amount more.
func Measure(paths ...string) (total int64, err error) {
	for _, path := range paths {
		const attempts = 3
		size, failure := measure(path)
		for n := 1; n < attempts && errors.Is(failure, errMoved); n++ {
			size, failure = measure(path)
		}
		total += size
		if failure != nil && err == nil {
			err = fmt.Errorf("measure %s: %w", path, failure)
		}
	}
	return total, err
}

// level is a directory on the way from the top of a tree to where a measurement is.
type level struct {
	fd     int // -1 while it is closed
	inode  uint64
	offset int64 // of the next entry
}

type measurement struct {
	size   int64
	levels []level // the first maxOpen and the last are open
	buffer []byte
}

func measure(path string) (int64, error) {
	m := measurement{buffer: make([]byte, 4096)}
	_, err := m.count(unix.AT_FDCWD, path)
	for err == nil && len(m.levels) > 0 {
		err = m.advance()
	}
	for _, l := range m.levels {
		if l.fd >= 0 {
			unix.Close(l.fd)
		}
	}
	return m.size, err
}

// isGone reports whether an error means that the entry was removed or replaced meanwhile.
func isGone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// count adds one entry, and enters it if it is a directory.
func (m *measurement) count(parent int, name string) (entered bool, err error) {
	var st unix.Stat_t
	err = unix.Fstatat(parent, name, &st, unix.AT_SYMLINK_NOFOLLOW)
	if isGone(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	const blockSize, inodeSize = 512, 256
	size := st.Blocks*blockSize + inodeSize
	if st.Mode&unix.S_IFMT != unix.S_IFDIR {
		links := max(int64(st.Nlink), 1)
		m.size += (size + links - 1) / links
		return false, nil
	}
	m.size += size
	if len(m.levels) == maxDepth {
		return false, fmt.Errorf("directories are nested more than %d deep", maxDepth)
	}
	fd, err := unix.Openat(parent, name, openDirectory, 0)
	if isGone(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if size, ok := declared(fd); ok {
		m.size += size
		return false, unix.Close(fd)
	}
	if last := len(m.levels) - 1; last >= maxOpen {
		unix.Close(parent)
		m.levels[last].fd = -1
	}
	m.levels = append(m.levels, level{fd: fd, inode: st.Ino})
	return true, nil
}

// advance counts the next entries of the last level, up to the first directory.
func (m *measurement) advance() error {
	current := &m.levels[len(m.levels)-1]
	if _, err := unix.Seek(current.fd, current.offset, io.SeekStart); err != nil {
		var st unix.Stat_t
		if unix.Fstat(current.fd, &st) == nil && st.Nlink == 0 { // ext4 refuses its own offsets in a removed directory
			return m.leave()
		}
		return os.NewSyscallError("lseek", err)
	}
	n, err := unix.Getdents(current.fd, m.buffer)
	if isGone(err) || err == nil && n == 0 {
		return m.leave()
	} else if err != nil {
		return os.NewSyscallError("getdents", err)
	}
	for entries := m.buffer[:n]; len(entries) > 0; {
		// The standard library does not tell an entry's offset, so this reads struct linux_dirent64.
		const offsetAt, lengthAt, nameAt = 8, 16, 19
		length := binary.NativeEndian.Uint16(entries[lengthAt:])
		name, _, _ := bytes.Cut(entries[nameAt:length], []byte{0})
		current.offset = int64(binary.NativeEndian.Uint64(entries[offsetAt:]))
		entries = entries[length:]
		if string(name) == "." || string(name) == ".." {
			continue
		}
		if entered, err := m.count(current.fd, string(name)); entered || err != nil {
			return err
		}
	}
	return nil
}

// leave goes up one level. A level that was closed is opened again as "..", which must still be the same directory.
func (m *measurement) leave() error {
	last := len(m.levels) - 1
	child := m.levels[last].fd
	defer unix.Close(child)
	m.levels = m.levels[:last]
	if last == 0 || m.levels[last-1].fd >= 0 {
		return nil
	}
	fd, err := unix.Openat(child, "..", openDirectory, 0)
	if isGone(err) {
		return errMoved
	} else if err != nil {
		return err
	}
	parent := &m.levels[last-1]
	parent.fd = fd
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil || st.Ino != parent.inode {
		return errMoved
	}
	return nil
}
