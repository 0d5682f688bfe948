package api

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"reflect"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/sys/descriptor"
	"sbxd/internal/sys/install"
)

const (
	maxMessage     = 32 << 20
	maxFiles       = 8
	requestTimeout = 10 * time.Second
)

// Conn is one end of a connection. Sending is safe for concurrent use.
type Conn struct {
	*net.UnixConn
	lines   *bufio.Reader
	files   []*os.File
	sending sync.Mutex
}

// NewConn speaks the protocol on conn.
func NewConn(conn *net.UnixConn) *Conn {
	c := &Conn{UnixConn: conn}
	c.lines = bufio.NewReaderSize(fileReader{c}, 16<<10)
	return c
}

// FileConn speaks the protocol on a connection that came from another process, and closes the file.
func FileConn(file *os.File) (*Conn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return NewConn(conn.(*net.UnixConn)), nil
}

// Dial connects to the socket at path.
func Dial(path string) (*Conn, error) {
	conn, err := dialUnix(path)
	if err != nil {
		return nil, err
	}
	return NewConn(conn), nil
}

func dialUnix(path string) (conn *net.UnixConn, err error) {
	err = install.AtSocket(path, func(address string) (err error) {
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: address})
		return err
	})
	return conn, err
}

// Listen listens at path, for root alone. Closing the listener leaves the file.
func Listen(path string) (listener *net.UnixListener, err error) {
	err = install.AtSocket(path, func(address string) error {
		if listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: address}); err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false)
		return os.Chmod(address, 0o600)
	})
	return listener, err
}

// Serve calls answer for each connection that the listener gets, and then closes the connection. It does not return.
func Serve(listener *net.UnixListener, answer func(*Conn)) {
	for {
		socket, err := listener.AcceptUnix()
		if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors, for now
			continue
		}
		go func() {
			conn := NewConn(socket)
			defer conn.Close()
			answer(conn)
		}()
	}
}

// fileReader keeps the descriptors that come with the bytes.
type fileReader struct{ *Conn }

func (r fileReader) Read(p []byte) (int, error) {
	control := make([]byte, unix.CmsgSpace(maxFiles*4))
	n, controlLen, _, _, err := r.ReadMsgUnix(p, control)
	messages, _ := unix.ParseSocketControlMessage(control[:controlLen]) // the kernel wrote it
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			if len(r.files) < maxFiles {
				r.files = append(r.files, os.NewFile(uintptr(fd), "stream"))
			} else {
				unix.Close(fd)
			}
		}
	}
	if errors.Is(err, io.EOF) || n == 0 && err == nil {
		err = io.EOF
	}
	return max(n, 0), err
}

// Ask sends a request, with copies of the files, and returns the first event. It chooses the request's version.
func (c *Conn) Ask(request Request, files ...*os.File) (Event, error) {
	request.V = versionNeeded(reflect.ValueOf(request))
	if request.Run.holdsTerminal() {
		request.V = max(request.V, heldTerminalVersion)
	}
	sendErr := Send(c, request, files...)
	// The other end may have refused the request before it had read all of it, and its answer then says why.
	if sendErr != nil && !errors.Is(sendErr, unix.EPIPE) && !errors.Is(sendErr, unix.ECONNRESET) {
		return Event{}, sendErr
	}
	event, err := Receive[Event](c)
	if err != nil {
		return event, errors.Join(sendErr, err)
	}
	return event, event.Err()
}

// TakeFiles returns the descriptors received so far, for the caller to close.
func (c *Conn) TakeFiles() []*os.File {
	files := c.files
	c.files = nil
	return files
}

// Close closes the connection, and the descriptors that nobody took.
func (c *Conn) Close() error {
	for _, f := range c.TakeFiles() {
		f.Close()
	}
	return c.UnixConn.Close()
}

// Message is anything that is sent.
type Message interface{ Request | Event | Input }

// Send sends a message, and copies of the files with it.
func Send[M Message](c *Conn, message M, files ...*os.File) error {
	line, err := json.Marshal(message)
	if err != nil {
		return err
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	return c.write(append(line, '\n'), files)
}

// write sends bytes with copies of the files. The caller holds c.sending.
func (c *Conn) write(line []byte, files []*os.File) error {
	if len(files) > 0 {
		rights, err := descriptor.Rights(files)
		if err != nil {
			return err
		}
		n, _, err := c.WriteMsgUnix(line, rights, nil)
		if line = line[max(n, 0):]; err != nil || len(line) == 0 {
			return err
		}
	}
	_, err := c.Write(line)
	return err
}

// Receive returns the next message, or io.EOF.
func Receive[M Message](c *Conn) (message M, err error) {
	var parts [][]byte
	for size, err := 0, bufio.ErrBufferFull; err != nil; {
		var part []byte
		part, err = c.lines.ReadSlice('\n')
		parts, size = append(parts, bytes.Clone(part)), size+len(part)
		switch {
		case size > maxMessage:
			return message, fmt.Errorf("a message is larger than the limit of %d MiB", maxMessage>>20)
		case errors.Is(err, io.EOF) && size > 0: // the last needs no line end
			err = nil
		case err != nil && !errors.Is(err, bufio.ErrBufferFull):
			return message, err
		}
	}
	if err := json.Unmarshal(bytes.Join(parts, nil), &message); err != nil {
		return message, fmt.Errorf("bad message: %w", err)
	}
	return message, nil
}

// ReceiveRequest reads a client's request, which must come soon and be in a version of the protocol that we know.
func ReceiveRequest(c *Conn) (Request, error) {
	if err := c.SetReadDeadline(time.Now().Add(requestTimeout)); err != nil {
		return Request{}, err
	}
	request, err := Receive[Request](c)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("no whole request came within %s", requestTimeout)
	}
	if err == nil {
		err = checkVersion(request.V, Version)
	}
	return request, errors.Join(err, c.SetReadDeadline(time.Time{}))
}

// Finish sends the last event of a request: err, or success.
func Finish(c *Conn, err error) {
	event := Event{Exit: new(0)}
	if err != nil {
		event = Failure(err)
	}
	_ = c.SetWriteDeadline(time.Now().Add(requestTimeout)) // if the client is gone, there is nobody to tell
	_ = Send(c, event)
}
