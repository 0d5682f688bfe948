package api

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Peer is the process at the other end of a connection, as it was when it connected.
type Peer struct {
	unix.Ucred
	Groups []int
}

// Peer asks the kernel who is at the other end.
func (c *Conn) Peer() (peer Peer, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return peer, err
	}
	controlErr := raw.Control(func(fd uintptr) {
		var credentials *unix.Ucred
		if credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			peer.Ucred = *credentials
			peer.Groups, err = peerGroups(fd)
		}
	})
	return peer, errors.Join(controlErr, err)
}

func peerGroups(fd uintptr) (groups []int, err error) {
	const gidSize = 4
	for size := uint32(64 * gidSize); ; {
		gids := make([]uint32, size/gidSize)
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(&gids[0])), uintptr(unsafe.Pointer(&size)), 0)
		if errno == unix.ERANGE { // size now says how much it takes
			continue
		} else if errno != 0 {
			return nil, errno
		}
		for _, gid := range gids[:size/gidSize] {
			groups = append(groups, int(gid))
		}
		return groups, nil
	}
}
