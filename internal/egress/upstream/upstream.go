// Package upstream reaches servers through a company's HTTP proxy. Its password is in no error and no response.
package upstream

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/http/httpproxy"

	"sbxd/creds"
)

const timeout = 30 * time.Second

// Proxy is an upstream proxy. A nil one serves nothing.
type Proxy struct {
	url           *url.URL
	address       string
	authorization string // in Basic's encoding
	secrets       []*creds.Key
	choose        func(*url.URL) (*url.URL, error)
	transport     *http.Transport
	lookUp        func(ctx context.Context, host string) ([]netip.Addr, error) // nil for Go's resolver
	control       Control
}

// Error is a failure of the proxy itself, which the administrator may have to fix.
type Error struct {
	address string
	cause   error
}

func (e *Error) Error() string { return fmt.Sprintf("the upstream proxy %s: %v", e.address, e.cause) }
func (e *Error) Unwrap() error { return e.cause }

var errPassword = errors.New(`it asks for a password, or does not take ours (407); the administrator sets it in "upstreamProxy"`)

// New returns the proxy at an http or https URL, or nil for no URL. noProxy has the entries of the usual NO_PROXY.
func New(at *url.URL, noProxy []string) *Proxy {
	if at == nil {
		return nil
	}
	p := &Proxy{url: at, address: hostPort(at)}
	p.choose = (&httpproxy.Config{HTTPProxy: p.address, NoProxy: strings.Join(noProxy, ",")}).ProxyFunc()
	p.transport = &http.Transport{
		Proxy: http.ProxyURL(at), DialContext: p.dialTCP, DisableCompression: true,
		TLSHandshakeTimeout: timeout, ExpectContinueTimeout: time.Second, IdleConnTimeout: 30 * time.Second, MaxIdleConnsPerHost: 128,
	}
	if at.User != nil {
		password, _ := at.User.Password()
		p.authorization = base64.StdEncoding.EncodeToString([]byte(at.User.Username() + ":" + password))
		key := creds.NewKey("", "", creds.Source{Fetch: func(context.Context) (creds.Token, error) {
			return creds.Token{Value: strings.TrimRight(p.authorization, "=")}, nil
		}})
		_, _ = key.Get(context.Background()) // a key is masked once it has been fetched, which cannot fail
		p.secrets = []*creds.Key{key}
	}
	return p
}

// ResolveWith is for a process that cannot read the host's resolver settings. Call it before the first use.
func (p *Proxy) ResolveWith(lookUp func(ctx context.Context, host string) ([]netip.Addr, error)) {
	if p != nil {
		p.lookUp = lookUp
	}
}

// Control is a net.Dialer's.
type Control = func(network, address string, socket syscall.RawConn) error

// DialWith gives the proxy's connections a Control, unless they carry a password: a Control leads them through a
// container's network, whose owner can read them. Call it before the first use.
func (p *Proxy) DialWith(control Control) {
	if p != nil && p.authorization == "" {
		p.control = control
	}
}

func (p *Proxy) dialTCP(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address) // if it has no port, dialling fails
	if _, err := netip.ParseAddr(host); err == nil || p.lookUp == nil {
		return (&net.Dialer{Timeout: timeout, Control: p.control}).DialContext(ctx, network, address)
	}
	addrs, err := p.lookUp(ctx, host)
	for _, addr := range addrs {
		dialer := net.Dialer{Timeout: max(timeout/time.Duration(len(addrs)), 2*time.Second), Control: p.control}
		conn, dialErr := dialer.DialContext(ctx, network, net.JoinHostPort(addr.Unmap().String(), port))
		if dialErr == nil {
			return conn, nil
		}
		err = cmp.Or(err, dialErr)
	}
	return nil, cmp.Or(err, fmt.Errorf("%s has no address", host))
}

// connectToProxy returns a connection to the proxy itself.
func (p *Proxy) connectToProxy(ctx context.Context) (net.Conn, error) {
	conn, err := p.dialTCP(ctx, "tcp", p.address)
	if err != nil || p.url.Scheme != "https" {
		return conn, err
	}
	secure := tls.Client(conn, &tls.Config{ServerName: p.url.Hostname()})
	if err := secure.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return secure, nil
}

func hostPort(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]))
}

// String returns the proxy's host and port.
func (p *Proxy) String() string { return p.address }

// Serves reports whether the way to host, a name or an address, leads through the proxy. With port 0, entries for one port do not count.
func (p *Proxy) Serves(host string, port uint16) bool {
	return p != nil && p.serves(net.JoinHostPort(host, strconv.Itoa(int(port))))
}

func (p *Proxy) serves(target string) bool {
	via, _ := p.choose(&url.URL{Scheme: "http", Host: target}) // it fails only under CGI
	return via != nil
}

// Transport returns a transport for sbxd's own requests, such as those for tokens.
func (p *Proxy) Transport() http.RoundTripper {
	if p == nil {
		return http.DefaultTransport
	}
	t := p.transport.Clone()
	t.Proxy = func(r *http.Request) (*url.URL, error) {
		if !p.serves(hostPort(r.URL)) {
			return nil, nil
		}
		return p.url, nil
	}
	return t
}

// Dial opens a tunnel to target, a host and port. The connection is a *net.TCPConn or a *tls.Conn.
func (p *Proxy) Dial(ctx context.Context, target string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := p.connectToProxy(ctx)
	if err != nil {
		return nil, &Error{p.address, err}
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	if err = p.connect(conn, target); !stop() {
		err = fmt.Errorf("no answer for %s: %w", target, ctx.Err())
	}
	if err != nil {
		conn.Close()
		return nil, &Error{p.address, err}
	}
	return conn, nil
}

func (p *Proxy) connect(conn net.Conn, target string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{"User-Agent": {"sbxd"}}}
	if p.authorization != "" {
		request.Header.Set("Proxy-Authorization", "Basic "+p.authorization)
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	head, err := readHead(conn)
	if err != nil {
		return err
	}
	// None of the proxy's own wording is repeated: it may quote what we sent.
	switch response, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), request); {
	case err != nil:
		return errors.New("its answer is not HTTP")
	case response.StatusCode == http.StatusProxyAuthRequired:
		return errPassword
	case response.StatusCode/100 != 2:
		return fmt.Errorf("it answered %d %s for %s", response.StatusCode, http.StatusText(response.StatusCode), target)
	}
	return nil
}

// readHead reads byte by byte, since what follows is the server's, which may speak first.
func readHead(conn io.Reader) (head []byte, err error) {
	const most = 64 << 10
	for b := make([]byte, 1); !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")); head = append(head, b[0]) {
		if len(head) > most {
			return nil, errors.New("its answer has no end")
		}
		if _, err := io.ReadFull(conn, b); err != nil {
			return nil, err
		}
	}
	return head, nil
}

// RoundTrip sends a plain HTTP request as proxies expect it: most refuse a tunnel to port 80.
func (p *Proxy) RoundTrip(original *http.Request) (*http.Response, error) {
	request, target := original.WithContext(original.Context()), *original.URL
	// Left to itself, net/http would name the server by the Host header, whose port nobody has checked.
	target.Opaque = "//" + target.Host + strings.TrimPrefix(cmp.Or(target.Opaque, target.EscapedPath()), "*")
	request.URL = &target
	response, err := p.transport.RoundTrip(request)
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "proxyconnect" {
		return nil, &Error{p.address, op.Err}
	}
	if err == nil && response.StatusCode == http.StatusProxyAuthRequired {
		response.Body.Close()
		return nil, &Error{p.address, errPassword}
	}
	// A proxy repeats the request's header in its error pages, and in its answer to TRACE. All else passes as it is.
	if err == nil && p.secrets != nil && (response.StatusCode >= http.StatusBadRequest || strings.EqualFold(request.Method, http.MethodTrace)) {
		return (&creds.Exchange{Next: answered{response}, Masked: p.secrets}).RoundTrip(&http.Request{Method: request.Method, URL: request.URL, Header: http.Header{}})
	}
	return response, err
}

// answered is a round trip that has been made.
type answered struct{ response *http.Response }

func (a answered) RoundTrip(*http.Request) (*http.Response, error) { return a.response, nil }

// CloseIdleConnections closes the connections that RoundTrip has kept.
func (p *Proxy) CloseIdleConnections() {
	if p != nil {
		p.transport.CloseIdleConnections()
	}
}
