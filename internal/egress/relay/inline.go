package relay

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"time"
)

// inlineClient sends HTTPS requests on their own goroutines. http.Transport hands each to two others, which costs more
// than the rest of sending it. The client takes only what is simple: requests that have no body and can be sent again,
// to servers that have declined HTTP/2.
type inlineClient struct {
	pool *pool
	idle idleConns
}

func isSimple(request *http.Request, route Route) bool {
	return (request.Method == http.MethodGet || request.Method == http.MethodHead) && request.Body == nil &&
		request.URL.Scheme == "https" && !route.Proxied
}

// RoundTrip implements http.RoundTripper.
func (c *inlineClient) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, host := request.Context(), request.URL.Host
	for ctx.Err() == nil {
		if c.pool.handshakes.choseHTTP2(host) {
			return c.pool.usual.RoundTrip(request)
		}
		conn := c.idle.take(host)
		reused := conn != nil
		if !reused {
			records, http2, err := c.pool.handshakes.open(ctx, host)
			if err != nil {
				return nil, err
			}
			if http2 {
				return c.pool.handshakes.handOver(request, records.secure)
			}
			conn = newInlineConn(host, records)
		} else if !conn.records.quiet() { // the server has closed it, or has sent what nobody asked for
			conn.abort()
			continue
		}
		body := &inlineBody{ctx: ctx, conn: conn, idle: &c.idle, detach: context.AfterFunc(ctx, conn.abort)}
		response, answered, err := conn.exchange(request)
		if err == nil {
			return body.attach(response), nil
		}
		body.Close()
		if ctx.Err() == nil && (answered || !reused) {
			return nil, err
		}
	}
	return nil, context.Cause(ctx)
}

// inlineConn is a connection that nothing reads between its requests.
type inlineConn struct {
	host    string
	plain   *pooledConn
	records *recordReader
	limited io.LimitedReader // bounds a header
	reader  *bufio.Reader
	writer  *bufio.Writer
	used    time.Time
}

func newInlineConn(host string, records *recordReader) *inlineConn {
	c := &inlineConn{host: host, plain: records.socket.pooledConn, records: records, limited: io.LimitedReader{R: records}}
	c.reader, c.writer = bufio.NewReader(&c.limited), bufio.NewWriter(records.secure)
	return c
}

// abort may be called during a read.
func (c *inlineConn) abort() { c.plain.Close() }

// exchange sends a request and reads the header of its response. answered is whether any of that came.
func (c *inlineConn) exchange(request *http.Request) (_ *http.Response, answered bool, err error) {
	if err = request.Write(c.writer); err == nil {
		err = c.writer.Flush()
	}
	if c.limited.N = maxResponseHeader; err == nil {
		_, err = c.reader.Peek(1)
	}
	if err != nil {
		return nil, false, err
	}
	for {
		response, err := http.ReadResponse(c.reader, request)
		switch {
		case err != nil && c.limited.N <= 0:
			return nil, true, fmt.Errorf("the response's header is longer than %d MiB", maxResponseHeader>>20)
		case err != nil:
			return nil, true, err
		case response.StatusCode >= http.StatusOK:
			c.limited.N = math.MaxInt64
			return response, true, nil
		case response.StatusCode < http.StatusContinue || response.StatusCode == http.StatusSwitchingProtocols:
			return nil, true, fmt.Errorf("the server answered with status %d, which does not fit the request", response.StatusCode)
		}
		if trace := httptrace.ContextClientTrace(request.Context()); trace != nil && trace.Got1xxResponse != nil {
			if err := trace.Got1xxResponse(response.StatusCode, textproto.MIMEHeader(response.Header)); err != nil {
				return nil, true, err
			}
			c.limited.N = maxResponseHeader
		}
	}
}

// inlineBody has the connection until the response has been read, or is given up.
type inlineBody struct {
	ctx    context.Context
	conn   *inlineConn
	idle   *idleConns
	detach func() bool // keeps the end of ctx from cutting conn, and reports whether that was in time
	body   io.Reader
	last   bool  // the server takes no further request
	err    error // set once conn is gone
}

func (b *inlineBody) attach(response *http.Response) *http.Response {
	b.body, b.last = response.Body, response.Close
	if response.Body == http.NoBody {
		b.end(io.EOF)
	} else {
		response.Body = b
	}
	return response
}

func (b *inlineBody) Read(p []byte) (int, error) {
	if b.err != nil {
		return 0, b.err
	}
	n, err := b.body.Read(p)
	if err != nil {
		b.end(causeOr(b.ctx, err))
	}
	return n, b.err
}

// Close does not close the inner body, which would read all the rest.
func (b *inlineBody) Close() error {
	if b.err == nil {
		b.end(http.ErrBodyReadAfterClose)
	}
	return nil
}

func (b *inlineBody) end(err error) {
	b.err = err
	whole := errors.Is(err, io.EOF) && b.conn.reader.Buffered() == 0
	if b.detach() && whole && !b.last {
		b.idle.put(b.conn)
	} else {
		b.conn.abort()
	}
}
