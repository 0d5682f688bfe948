package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"
)

const handshakeTimeout = 30 * time.Second

var errHandshakeTimeout = errors.New("the server did not finish the TLS handshake in time")

// handshakes opens TLS to servers, and remembers which of them chose HTTP/2.
type handshakes struct {
	pool   *pool
	config *tls.Config

	mu    sync.Mutex
	http2 map[string]bool // by host and port
}

func newHandshakes(p *pool) *handshakes {
	config := &tls.Config{NextProtos: []string{"h2", "http/1.1"}, ClientSessionCache: tls.NewLRUClientSessionCache(0)}
	return &handshakes{pool: p, config: config, http2: map[string]bool{}}
}

func (h *handshakes) choseHTTP2(host string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.http2[host]
}

func (h *handshakes) open(ctx context.Context, host string) (_ *recordReader, http2 bool, err error) {
	config := h.config.Clone()
	if config.ServerName, _, err = net.SplitHostPort(host); err != nil {
		return nil, false, err
	}
	plain, err := h.pool.connect(ctx)
	if err != nil {
		return nil, false, err
	}
	conn := newRecordReader(plain, config)
	ctx, cancel := context.WithTimeoutCause(ctx, handshakeTimeout, errHandshakeTimeout)
	defer cancel()
	if err := conn.secure.HandshakeContext(ctx); err != nil {
		plain.Close()
		return nil, false, causeOr(ctx, err)
	}
	http2 = conn.secure.ConnectionState().NegotiatedProtocol == "h2"
	h.mu.Lock()
	defer h.mu.Unlock()
	const mostHosts = 1 << 12
	if len(h.http2) >= mostHosts {
		clear(h.http2)
	}
	h.http2[host] = http2
	return conn, http2, nil
}

type offerKey struct{}

// dial is the usual transport's. It prefers a connection that came with the request.
func (h *handshakes) dial(ctx context.Context, _, host string) (net.Conn, error) {
	if offer, ok := ctx.Value(offerKey{}).(chan *tls.Conn); ok {
		if conn, ok := <-offer; ok {
			return conn, nil
		}
	}
	conn, _, err := h.open(ctx, host)
	if err != nil {
		return nil, err
	}
	return conn.secure, nil
}

// handOver has the usual transport send a request, on conn unless it has a connection already.
func (h *handshakes) handOver(request *http.Request, conn *tls.Conn) (*http.Response, error) {
	offer := make(chan *tls.Conn, 1)
	offer <- conn
	close(offer)
	defer func() {
		if unused, ok := <-offer; ok {
			unused.Close()
		}
	}()
	return h.pool.usual.RoundTrip(request.WithContext(context.WithValue(request.Context(), offerKey{}, offer)))
}

// causeOr returns why ctx has ended if it has, since err is then only a consequence.
func causeOr(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
