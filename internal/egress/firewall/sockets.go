package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"sync"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"sbxd/bpf"
	"sbxd/internal/sys/thread"
)

// sockets reaches the workload's TCP sockets through sock_diag(7), which most sandboxes never need.
type sockets struct {
	namespace *os.File

	once sync.Once
	conn *netlink.Conn
	err  error
}

func (s *sockets) dial() error {
	s.once.Do(func() {
		s.err = thread.InNetwork(s.namespace, func() (err error) { s.conn, err = netlink.Dial(unix.NETLINK_SOCK_DIAG, nil); return err })
		if s.err != nil {
			return
		}
		// A kernel without tcp_diag answers as if no socket existed, so it is tried on one that does.
		listener := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), bpf.RelayPort)
		if _, err := s.send(unix.SOCK_DIAG_BY_FAMILY, 0, listener, netip.AddrPortFrom(netip.IPv4Unspecified(), 0)); err != nil {
			s.err = fmt.Errorf("this kernel lacks tcp_diag: %w", err)
		}
	})
	return s.err
}

// send sends an inet_diag_req_v2 for one socket.
func (s *sockets) send(kind netlink.HeaderType, flags netlink.HeaderFlags, local, remote netip.AddrPort) ([]netlink.Message, error) {
	request := make([]byte, 56)
	if request[0], request[1] = unix.AF_INET6, unix.IPPROTO_TCP; local.Addr().Is4() {
		request[0] = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request[8:], local.Port())
	binary.BigEndian.PutUint16(request[10:], remote.Port())
	copy(request[12:], local.Addr().AsSlice())
	copy(request[28:], remote.Addr().AsSlice())
	binary.NativeEndian.PutUint64(request[48:], math.MaxUint64) // any cookie
	return s.conn.Execute(netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request | flags}, Data: request})
}

// closed reports whether no process holds the socket any more.
func (s *sockets) closed(local, remote netip.AddrPort) (bool, error) {
	if err := s.dial(); err != nil {
		return false, err
	}
	replies, err := s.send(unix.SOCK_DIAG_BY_FAMILY, 0, local, remote)
	const inode = 68 // its offset in inet_diag_msg
	if errors.Is(err, unix.ENOENT) {
		return true, nil
	} else if err != nil || len(replies) != 1 || len(replies[0].Data) < inode+4 {
		return false, errors.Join(errors.New("sock_diag gave no answer"), err)
	}
	const state, listening = 1, 10 // a socket that is gone may be answered for by a listener
	return replies[0].Data[state] == listening || binary.NativeEndian.Uint32(replies[0].Data[inode:]) == 0, nil
}

// abort fails the socket at once. Where the kernel cannot (CONFIG_INET_DIAG_DESTROY), the gate resets its next packet.
func (s *sockets) abort(local, remote netip.AddrPort) {
	if s.dial() == nil {
		_, _ = s.send(unix.SOCK_DESTROY, netlink.Acknowledge, local, remote)
	}
}

func (s *sockets) close() error {
	if s.once.Do(func() { s.err = os.ErrClosed }); s.conn == nil {
		return nil
	}
	return s.conn.Close()
}
