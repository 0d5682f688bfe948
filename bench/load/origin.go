// Package load has the benchmark's two ends: an origin that answers from memory, and a client that measures it.
// Both are as light as Go allows, or they would be the bottleneck and hide what lies between them.
package load

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"strings"
)

// Where the origin is, and the made-up key that it wants below /key/.
const (
	Host    = "origin.test"
	Address = "203.0.113.10" // where the lab has every name
	Port    = "7443"
	Key     = "bench-key-5f0c1d2e9a8b47c6"
)

const bulkSize = 64 << 20

// Serve runs the origin. It speaks HTTP/1.1 alone, which every peer can. It prints a line when it listens.
func Serve(certificateFile string) error {
	certificate, err := tls.LoadX509KeyPair(certificateFile, certificateFile)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", ":"+Port)
	if err != nil {
		return err
	}
	content := make([]byte, 256<<10)
	rand.Read(content)
	answer := func(w http.ResponseWriter, r *http.Request) {
		chunk, times := content[:100], 1
		if strings.HasPrefix(r.URL.Path, "/key/") && r.Header.Get("Authorization") != "Bearer "+Key {
			http.Error(w, "the key did not arrive", http.StatusUnauthorized)
			return
		}
		if strings.HasSuffix(r.URL.Path, "/bulk") {
			chunk, times = content, bulkSize/len(content)
		}
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", strconv.Itoa(len(chunk)*times))
		conn := r.Context().Value(connKey{}).(*tls.Conn).NetConn().(*batchConn)
		for range times {
			conn.batch(func() { _, _ = w.Write(chunk) }) // the client reports a failure
		}
	}
	fmt.Println("ready")
	server := &http.Server{
		Handler: http.HandlerFunc(answer), ErrorLog: log.New(io.Discard, "", 0),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
	}
	return server.Serve(tls.NewListener(batchListener{listener}, &tls.Config{Certificates: []tls.Certificate{certificate}}))
}

type connKey struct{}

type batchListener struct{ net.Listener }

func (l batchListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return &batchConn{Conn: conn}, err
}

// batchConn can send many TLS records in one system call. With a call for each, the origin is the bottleneck.
type batchConn struct {
	net.Conn
	batching bool
	pending  []byte
}

func (c *batchConn) Write(p []byte) (int, error) {
	if !c.batching {
		return c.Conn.Write(p)
	}
	c.pending = append(c.pending, p...)
	return len(p), nil
}

func (c *batchConn) batch(write func()) {
	c.batching, c.pending = true, c.pending[:0]
	write()
	if c.batching = false; len(c.pending) > 0 {
		_, _ = c.Conn.Write(c.pending) // as above
	}
}
