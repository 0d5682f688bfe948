package relay

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
)

// web is the HTTP server behind the relay. Sessions hand it their connections.
type web struct {
	relay    *Relay
	server   *http.Server
	incoming handover
	tls      *tls.Config
	stopped  chan struct{}
}

type connKey struct{}

var quiet = log.New(io.Discard, "", 0) // what net/http would log is in the audit

func newWeb(r *Relay) *web {
	w := &web{relay: r, incoming: make(handover), stopped: make(chan struct{})}
	w.tls = &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return r.Certificate(hello.ServerName)
	}}
	w.server = &http.Server{
		Handler: w, ErrorLog: quiet, ReadHeaderTimeout: openingTimeout, MaxHeaderBytes: maxHeader, DisableGeneralOptionsHandler: true,
		ConnContext: func(_ context.Context, conn net.Conn) context.Context {
			if secure, ok := conn.(*tls.Conn); ok {
				conn = secure.NetConn()
			}
			c := conn.(*webConn)
			return context.WithValue(context.WithValue(c.session.ctx, http.ServerContextKey, w.server), connKey{}, c)
		},
	}
	go func() {
		defer close(w.stopped)
		_ = w.server.Serve(w.incoming) // it ends only when closed
	}()
	return w
}

func (w *web) close() error {
	err := w.server.Close()
	<-w.stopped
	return err
}

// serve returns when the connection is closed and its last request is on record. secure, if not nil, wraps conn.
func (w *web) serve(conn *webConn, secure *tls.Conn) {
	if secure != nil {
		w.incoming <- secure
	} else {
		w.incoming <- conn
	}
	<-conn.closed
	conn.session.cut()
	conn.requests.Lock() // waits for the handlers
	defer conn.requests.Unlock()
}

func (w *web) serveTLS(conn *webConn, route Route) {
	conn.name = route.Name
	// A reason phrase, which some clients show as the whole error, exists only in HTTP/1.1.
	protocols := []string{"http/1.1"}
	if route.Allow {
		protocols = []string{"h2", "http/1.1"}
	}
	config := w.tls.Clone()
	config.NextProtos = protocols
	secure := tls.Server(conn, config)
	ctx, cancel := context.WithTimeout(conn.session.ctx, openingTimeout)
	defer cancel()
	if err := secure.HandshakeContext(ctx); err != nil {
		conn.session.fail(fmt.Errorf("TLS with the client, which may not trust the sandbox's CA: %w", err))
		return
	}
	w.serve(conn, secure)
}

// webConn is a session's connection, with the bytes that were read ahead put back.
type webConn struct {
	gatheredWrites
	session  *session
	name     string // from the TLS hello
	ahead    []byte
	closed   chan struct{}
	closing  sync.Once
	requests sync.RWMutex // read-locked by each handler
}

func (s *session) replay(ahead []byte) *webConn {
	return &webConn{gatheredWrites: gatheredWrites{Conn: newSocket(s.conn)}, session: s, ahead: ahead, closed: make(chan struct{})}
}

func (c *webConn) Read(p []byte) (n int, err error) {
	if len(c.ahead) > 0 {
		n = copy(p, c.ahead)
		c.ahead = c.ahead[n:]
	} else {
		n, err = c.Conn.Read(p)
	}
	c.session.bytesOut.Add(uint64(n))
	return n, err
}

func (c *webConn) Write(p []byte) (int, error) {
	n, err := c.gatheredWrites.Write(p)
	c.session.bytesIn.Add(uint64(n))
	return n, err
}

// CloseWrite lets net/http deliver an early response before it closes on a client that is still sending.
func (c *webConn) CloseWrite() error { return c.session.conn.CloseWrite() }

func (c *webConn) Close() error {
	defer c.closing.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// handover is a listener that accepts what is sent on it.
type handover chan net.Conn

func (h handover) Accept() (net.Conn, error) {
	if conn, ok := <-h; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (h handover) Close() error   { close(h); return nil }
func (h handover) Addr() net.Addr { return &net.TCPAddr{} }
