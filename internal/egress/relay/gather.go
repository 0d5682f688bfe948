package relay

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"os"
	"sync"
)

// crypto/tls makes a system call for each record, which is at most 16 KiB. What is here has one call carry many, and
// never waits for a record that has not arrived.

const recordSize = 16 << 10

// recordReader reads all the TLS records that have arrived.
type recordReader struct {
	secure *tls.Conn
	socket *readAhead
}

func newRecordReader(conn *pooledConn, config *tls.Config) *recordReader {
	socket := &readAhead{pooledConn: conn}
	return &recordReader{tls.Client(socket, config), socket}
}

func (r *recordReader) Read(p []byte) (int, error) {
	n, err := r.secure.Read(p)
	if err != nil {
		return n, err
	}
	more, err := r.readArrived(p[n:])
	return n + more, err
}

// readArrived makes no system call.
func (r *recordReader) readArrived(p []byte) (n int, err error) {
	r.socket.paused = true
	for more := 0; n < len(p) && err == nil; n += more {
		more, err = r.secure.Read(p[n:])
	}
	if r.socket.paused = false; errors.Is(err, os.ErrDeadlineExceeded) {
		err = nil
	}
	return n, err
}

// quiet reports whether the connection is open, and has nothing to read.
func (r *recordReader) quiet() bool {
	n, err := r.readArrived(make([]byte, 1))
	return n == 0 && err == nil && r.socket.silent()
}

// readAhead reads more of a socket than is asked for, while data comes faster than it is used.
type readAhead struct {
	*pooledConn
	paused bool // a read of the socket times out at once, which crypto/tls lets its caller repeat
	busy   bool // the last read was large
	buffer *batch
	ahead  []byte
}

func (c *readAhead) Read(p []byte) (n int, err error) {
	if c.buffer == nil {
		if c.paused {
			return 0, os.ErrDeadlineExceeded
		}
		if !c.busy {
			n, err = c.Conn.Read(p)
			c.busy = n >= recordSize
			return n, err
		}
		c.buffer = batches.Get().(*batch)
		n, err = c.Conn.Read(c.buffer[:])
		c.ahead, c.busy = c.buffer[:n], n >= recordSize
	}
	n = copy(p, c.ahead)
	if c.ahead = c.ahead[n:]; len(c.ahead) > 0 {
		return n, nil // a later read meets the connection's end again
	}
	batches.Put(c.buffer)
	c.buffer, c.ahead = nil, nil
	return n, err
}

// batch has room for a buffer's content as records.
type batch [len(buffer{}) + 4<<10]byte

var batches = sync.Pool{New: func() any { return new(batch) }}

// gatheredWrites can put several writes to a connection into one system call.
type gatheredWrites struct {
	net.Conn
	mu      sync.Mutex // crypto/tls also writes when it reads
	pending []byte     // nil unless writes are being gathered
}

func (c *gatheredWrites) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending == nil {
		return c.Conn.Write(p)
	}
	c.pending = append(c.pending, p...)
	return len(p), nil
}

// gather sends together all that write writes.
func (c *gatheredWrites) gather(write func() error) error {
	buffer := batches.Get().(*batch)
	defer batches.Put(buffer)
	c.mu.Lock()
	c.pending = buffer[:0]
	c.mu.Unlock()
	err := write()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		_, err = c.Conn.Write(c.pending)
	}
	if c.pending = nil; err != nil {
		c.Close() // the layers above take the bytes for sent
	}
	return err
}

// gatheringWriter sends each large piece of an HTTP/1 response with one system call.
type gatheringWriter struct {
	http.ResponseWriter
	conn *gatheredWrites
}

func (w gatheringWriter) Write(p []byte) (n int, err error) {
	const buffered = 4 << 10 // by net/http
	if len(p) <= buffered {
		return w.ResponseWriter.Write(p)
	}
	err = w.conn.gather(func() error {
		if n, err = w.ResponseWriter.Write(p); err != nil {
			return err
		}
		return http.NewResponseController(w.ResponseWriter).Flush()
	})
	return n, err
}

// Unwrap is for http.ResponseController.
func (w gatheringWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
