// Package channel is what the host and a VM's guest say to each other, over one virtio port.
//
// The port carries an SSH connection, for its channels and their flow control. The host is the client. The keys prove
// nothing, since the port leads nowhere else. Each command and each forwarded connection has a channel. Both sides are
// the same binary, so none of this is a stored format.
package channel

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"sbxd/internal/sys/descriptor"
	"sbxd/internal/sys/rpc"
	"sbxd/runtime"
)

// The kinds of channel.
const (
	// Command starts with a Run, which the command's input follows. The guest sends Reports.
	Command = "command"
	// Port is a connection to a TCP port of the guest's, whose number is the channel's extra data.
	Port = "port"
	// Socket is opened by the guest, for a client of Setup.Socket.
	Socket = "socket"
)

// The names of requests.
const (
	SetupRequest   = "setup"   // for the connection, with a Setup; a refusal has the reason
	ClockRequest   = "clock"   // for the connection, with the time
	ControlRequest = "control" // for a command, with a Control
)

// What the guest finds in the filesystem that the host shares.
const (
	ShareTag    = "sbxd"
	RootDir     = "root"
	ModulesDir  = "modules"
	ConsoleMark = "sbxd: " // starts the line with which the guest's init gives up
)

// Setup is what the guest needs before it can run commands.
type Setup struct {
	Hostname string
	Addrs    []netip.Addr
	Now      time.Time
	Limits   runtime.Limits // for the commands
	Files    uint64         // how many the host's file server can hold open
	Socket   string         // a path at which the host may have a Unix socket
	Disk     string         // where to mount the block device, if there is one
}

// Run starts a command.
type Run struct {
	Command  runtime.Command
	Terminal *runtime.Terminal
	User     runtime.Owner
	First    bool // every process ends with it
}

// Stream is one of a command's three. A terminal is Input and Output.
type Stream uint8

// The streams.
const (
	Input Stream = iota
	Output
	Errors
)

// Control is something that happens to a command. One field is set, or the first two.
type Control struct {
	Signal syscall.Signal
	Group  bool
	Size   *runtime.Terminal
	Closed *Stream // the host's end of it; for a terminal, that is a hangup
}

// Report is something that a command did. It comes after all that the command wrote before.
type Report struct {
	Stream      Stream
	Data        []byte
	Closed      bool
	LineEditing *bool // of its terminal, if that has changed
	Stopped     syscall.Signal
	Exit        *Exit
}

// Exit is the end of a command.
type Exit struct {
	Status   uint8
	OOMKills uint64 // in the guest, so far
}

// MaxData bounds Report.Data.
const MaxData = 32 << 10

// Send writes one message.
func Send[T Run | Report](to io.Writer, message T) error {
	data, err := rpc.Marshal(message)
	if err != nil {
		return err
	}
	_, err = to.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...))
	return err
}

// Receive reads one message, of no more than most bytes.
func Receive[T Run | Report](from io.Reader, most uint32) (message T, err error) {
	var size uint32
	if err := binary.Read(from, binary.BigEndian, &size); err != nil {
		return message, err
	}
	if size > most {
		return message, fmt.Errorf("a message of %d bytes is too long", size)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(from, data); err != nil {
		return message, err
	}
	return rpc.Unmarshal[T](data)
}

// Conn makes a connection of the port, or of a Unix socket, with no system call beyond what a file needs.
type Conn struct{ *os.File }

// LocalAddr implements net.Conn.
func (Conn) LocalAddr() net.Addr { return &net.UnixAddr{} }

// RemoteAddr implements net.Conn.
func (Conn) RemoteAddr() net.Addr { return &net.UnixAddr{} }

// CloseWrite ends the sending side of a socket.
func (c Conn) CloseWrite() error {
	return descriptor.Use(c, func(fd int) error { return syscall.Shutdown(fd, syscall.SHUT_WR) })
}

// Config has algorithms that are quick without a processor's help.
func Config() ssh.Config {
	return ssh.Config{KeyExchanges: []string{ssh.KeyExchangeCurve25519}, Ciphers: []string{ssh.CipherChaCha20Poly1305}, RekeyThreshold: 1 << 60}
}

// Duplex is a connection whose two directions end separately.
type Duplex interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Join copies between a connection and a channel, and closes both at the end.
func Join(conn Duplex, ch ssh.Channel, requests <-chan *ssh.Request) {
	defer conn.Close()
	defer ch.Close()
	pass := func(to, from Duplex) {
		if _, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from}); err != nil || to.CloseWrite() != nil {
			conn.Close()
			ch.Close()
		}
	}
	var sending, receiving sync.WaitGroup
	sending.Go(func() { pass(ch, conn) })
	receiving.Go(func() { pass(conn, ch) })
	go func() {
		ssh.DiscardRequests(requests) // until the other side has closed the channel
		receiving.Wait()
		conn.Close()
	}()
	sending.Wait()
	receiving.Wait()
}
