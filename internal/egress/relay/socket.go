package relay

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socket is a TCP connection whose system calls, which never block, mostly bypass Go's scheduler. After each wait, an
// ordinary call wakes the scheduler's monitor thread, and that is up to a fifth of what a small request costs.
type socket struct {
	*net.TCPConn
	raw   syscall.RawConn
	calls atomic.Uint32
}

func newSocket(conn *net.TCPConn) *socket {
	raw, _ := conn.SyscallConn() // it fails only for a nil connection
	return &socket{TCPConn: conn, raw: raw}
}

// monitorIsDue has some calls go the ordinary way. Without the monitor, a connection that never waits could keep
// others from running, among them the one that brings a deny rule.
func (s *socket) monitorIsDue() bool { return s.calls.Add(1)%64 == 0 }

func rawCall(number, fd uintptr, p []byte, flags uintptr) (int, syscall.Errno) {
	n, _, errno := unix.RawSyscall6(number, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

func (s *socket) Read(p []byte) (n int, err error) {
	if len(p) == 0 || s.monitorIsDue() {
		return s.TCPConn.Read(p)
	}
	var errno syscall.Errno
	err = s.raw.Read(func(fd uintptr) bool {
		n, errno = rawCall(unix.SYS_READ, fd, p, 0)
		return errno != unix.EAGAIN
	})
	if err = s.describe("read", err, errno); err == nil && n == 0 {
		err = io.EOF
	}
	return n, err
}

func (s *socket) Write(p []byte) (n int, err error) {
	if len(p) == 0 || s.monitorIsDue() {
		return s.TCPConn.Write(p)
	}
	var errno syscall.Errno
	err = s.raw.Write(func(fd uintptr) bool {
		var more int
		for errno = 0; n < len(p) && errno == 0; n += more {
			more, errno = rawCall(unix.SYS_WRITE, fd, p[n:], 0)
		}
		return errno != unix.EAGAIN
	})
	return n, s.describe("write", err, errno)
}

// describe returns the error that package net would have, which net/http looks into.
func (s *socket) describe(op string, waiting error, errno syscall.Errno) error {
	switch err, ok := errors.AsType[*net.OpError](waiting); {
	case ok:
		err.Op = op
	case waiting == nil && errno != 0:
		return &net.OpError{Op: op, Net: "tcp", Source: s.LocalAddr(), Addr: s.RemoteAddr(), Err: os.NewSyscallError(op, errno)}
	}
	return waiting
}

// silent reports whether the socket is open, and a read would wait.
func (s *socket) silent() bool {
	var errno syscall.Errno
	err := s.raw.Control(func(fd uintptr) { _, errno = rawCall(unix.SYS_RECVFROM, fd, make([]byte, 1), unix.MSG_PEEK) })
	return err == nil && errno == unix.EAGAIN
}
