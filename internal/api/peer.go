package api

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"sbxd/internal/sys/descriptor"
)

// Peer is the process at the other end of a connection, as it was when it connected.
type Peer struct {
	unix.Ucred
	Groups []int
}

// Peer asks the kernel who is at the other end.
func (c *Conn) Peer() (peer Peer, err error) {
	err = descriptor.Use(c, func(fd int) error {
		credentials, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		if err == nil {
			peer.Ucred = *credentials
			peer.Groups, err = peerGroups(uintptr(fd))
		}
		return err
	})
	return peer, err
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
