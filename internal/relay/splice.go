package relay

import (
	"context"
	"io"
	"net"
	"sync/atomic"
)

// splice joins a session to its server without reading what passes. io.Copy uses splice(2) between TCP connections.
type splice struct {
	session    *session
	server     *net.TCPConn
	abandoned  atomic.Bool
	downloaded chan struct{}
}

// startSplice dials the server and starts to pass on what it sends. If that fails, it resets the client and returns nil.
func (s *session) startSplice(route Route) *splice {
	server, err := dial(s.ctx, route)
	if err != nil {
		s.fail(err)
		reset(s.conn)
		return nil
	}
	context.AfterFunc(s.ctx, func() {
		if s.uploaded.Load() {
			server.Close() // a reset would discard what the kernel has yet to send
		} else {
			reset(server)
		}
	})
	p := &splice{session: s, server: server, downloaded: make(chan struct{})}
	go func() {
		defer close(p.downloaded)
		p.pass(s.conn, server, &s.bytesIn)
	}()
	return p
}

// pass copies one direction. An end of stream is passed on as such, and a failure as a reset of both sides.
func (p *splice) pass(to, from *net.TCPConn, count *atomic.Uint64) {
	n, err := io.Copy(to, from)
	count.Add(uint64(n))
	if p.abandoned.Load() {
		return
	}
	if err != nil || to.CloseWrite() != nil {
		reset(to)
		reset(from)
	}
}

// finish sends the bytes that were read from the client, and then all the rest.
func (p *splice) finish(first []byte) {
	s := p.session
	n, _ := p.server.Write(first) // a failure shows again in the copy
	s.bytesOut.Add(uint64(n))
	p.pass(p.server, s.conn, &s.bytesOut)
	s.uploaded.Store(true)
	<-p.downloaded
	p.server.Close()
}

// abandon drops the server and leaves the client as it is. It does nothing on a nil or finished splice.
func (p *splice) abandon() {
	if p == nil {
		return
	}
	p.abandoned.Store(true)
	reset(p.server)
	<-p.downloaded
}
