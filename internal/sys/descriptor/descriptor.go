// Package descriptor gets at the descriptors of files and sockets. Unlike os.File.Fd, it does not make one block for
// every process that shares it.
package descriptor

import (
	"errors"
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Use calls use with the descriptor, which cannot be closed and reused meanwhile.
func Use(conn syscall.Conn, use func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return errors.Join(controlErr, err)
}

// KeepFromChildren keeps what this process inherited, but for its standard streams, from the programs that it runs.
func KeepFromChildren() error {
	return os.NewSyscallError("close_range", unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC))
}

// Rights returns the control message that passes the files over a Unix socket. They must stay open until it is sent.
func Rights(files []*os.File) ([]byte, error) {
	fds := make([]int, len(files))
	for i, f := range files {
		err := Use(f, func(fd int) error { fds[i] = fd; return nil })
		if err != nil {
			return nil, err
		}
	}
	return syscall.UnixRights(fds...), nil
}
