// Package nft filters a sandbox's packets by address and port with nftables, independently of the BPF filter.
//
// Start with Dial. Each sandbox has a SandboxTable on its own veth, so a packet never meets another sandbox's rules.
// The Shared table does what is the same for all: it masquerades, and isolates sandboxes from the host and each other.
package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Conn talks to nftables in the network namespace where it was dialled. It is not safe for concurrent use.
type Conn struct {
	nft    *nftables.Conn
	socket socket // the one that nft uses
	dialer dialer
}

// dialer opens netlink sockets. Unit tests have one that needs no kernel.
type dialer interface {
	dial() (*nftables.Conn, socket, error)
}

// socket is what we need of netlink beyond the nftables library.
type socket interface {
	Execute(netlink.Message) ([]netlink.Message, error)
	SetReadDeadline(time.Time) error
}

// Dial opens a lasting connection: closing one can wait on the kernel for many milliseconds.
func Dial() (*Conn, error) { return dial(kernelDialer{}) }

func dial(d dialer) (*Conn, error) {
	c := &Conn{dialer: d}
	if err := c.open(); err != nil {
		return nil, lacks("nftables (modules nfnetlink and nf_tables, CONFIG_NF_TABLES)", err)
	}
	if _, err := c.nft.ListTableOfFamily(sharedTable.Name, sharedTable.Family); err != nil && !errors.Is(err, unix.ENOENT) {
		return nil, errors.Join(lacks("nftables (module nf_tables, CONFIG_NF_TABLES)", err), c.Close())
	}
	return c, nil
}

func lacks(feature string, err error) error {
	return fmt.Errorf("this kernel lacks %s; install or load it: %w", feature, err)
}

func (c *Conn) open() (err error) {
	c.nft, c.socket, err = c.dialer.dial()
	return err
}

type kernelDialer struct {
	namespace *os.File // nil for that of the calling thread
}

func (d kernelDialer) dial() (*nftables.Conn, socket, error) {
	var opened socket
	var namespace int
	if d.namespace != nil {
		namespace = int(d.namespace.Fd())
	}
	conn, err := nftables.New(nftables.AsLasting(), nftables.WithNetNSFd(namespace), nftables.WithSockOptions(func(s *netlink.Conn) error {
		opened = s
		raw, err := s.SyscallConn()
		if err != nil {
			return err
		}
		return raw.Control(func(fd uintptr) {
			// A transaction must fit in one message. If this fails, only very large ones will.
			const room = 64 << 20
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, room)
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, room)
		})
	}))
	return conn, opened, err
}

// Close closes the connection. The rules stay.
func (c *Conn) Close() error { return c.nft.CloseLasting() }

// Generation returns a number that changes with every change to the ruleset, whoever makes it.
func (c *Conn) Generation() (uint32, error) {
	header := []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, 0}
	replies, err := c.socket.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_GETGEN, Flags: netlink.Request}, Data: header,
	})
	for _, reply := range replies {
		attributes, _ := netlink.UnmarshalAttributes(reply.Data[len(header):]) // the kernel wrote them
		for _, a := range attributes {
			if a.Type == unix.NFTA_GEN_ID {
				return binary.BigEndian.Uint32(a.Data), nil
			}
		}
	}
	return 0, errors.Join(errors.New("read the generation of nftables"), err)
}

// commit applies what is queued as one transaction.
func (c *Conn) commit() error {
	// The library waits for one answer to each message, but the kernel sends only one when it refuses the whole batch.
	const timeout = 30 * time.Second
	if err := c.socket.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	if err := c.nft.Flush(); err != nil {
		// Answers may be left unread, and would be taken for those of the next transaction.
		return errors.Join(firstOf(err), c.Close(), c.open())
	}
	return c.socket.SetReadDeadline(time.Time{})
}

// firstOf drops the errors that merely follow from the first in a transaction.
func firstOf(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}

// drop queues the removal of a table, whether or not it exists.
func (c *Conn) drop(table *nftables.Table) {
	c.nft.AddTable(table)
	c.nft.DelTable(table)
}

func (c *Conn) hasRules(table *nftables.Table, chain string) bool {
	rules, err := c.nft.GetRules(table, &nftables.Chain{Name: chain})
	return err == nil && len(rules) > 0
}
