package lab

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"sbxd/creds"
)

// The Origin's other ports, beside 443 and 80.
const (
	TLSPort    = 8443
	OldTLSPort = 9443 // HTTP/1.1 only
	HTTPPort   = 8080
	BannerPort = 3306 // sends the Banner first, and then echoes
	EchoPort   = 123  // UDP, on Shared4 only
)

// Banner is what the server on BannerPort opens with.
const Banner = "220 lab\n"

// WrongCertificate starts the names for which the Origin shows a certificate of another name.
const WrongCertificate = "wrongcert."

// Origin is every web site in the lab. Add handlers to its mux; these are there:
//
//	/            "hello from HOST"
//	/bytes/N     N bytes of Content
//	/digest      the SHA-256 of the request's body
//	/gate/NAME   answers once Gate(NAME) is opened
type Origin struct {
	*http.ServeMux
	server  *http.Server
	closers []io.Closer

	mu       sync.Mutex
	openings []*[]byte      // the first bytes of each connection, and each datagram
	contacts map[uint16]int // by port
	requests []Request
	gates    map[string]*Gate
}

// Request is what the Origin was asked.
type Request struct {
	Host, Method, URI, Proto, Remote string
	Header                           http.Header
}

func serveOrigin(ca *creds.CA) (*Origin, error) {
	o := &Origin{ServeMux: http.NewServeMux(), contacts: map[uint16]int{}, gates: map[string]*Gate{}}
	o.server = &http.Server{Handler: http.HandlerFunc(o.serve), ErrorLog: log.New(io.Discard, "", 0)}
	o.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, "hello from", r.Host) })
	o.HandleFunc("/bytes/{n}", func(w http.ResponseWriter, r *http.Request) {
		n, _ := strconv.ParseInt(r.PathValue("n"), 10, 64)
		w.Header().Set("Content-Length", r.PathValue("n"))
		_, _ = io.Copy(w, Content(n)) // the client reports a failure
	})
	o.HandleFunc("/digest", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, Digest(r.Body)) })
	o.HandleFunc("/gate/{name}", func(_ http.ResponseWriter, r *http.Request) { o.Gate(r.PathValue("name")).Pass(r) })

	secure := func(protocols ...string) func(net.Listener) {
		config := &tls.Config{NextProtos: protocols, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return ca.Leaf(strings.TrimPrefix(hello.ServerName, WrongCertificate))
		}}
		return func(l net.Listener) { o.serveHTTP(tls.NewListener(l, config)) }
	}
	for port, serve := range map[int]func(net.Listener){
		443: secure("h2", "http/1.1"), TLSPort: secure("h2", "http/1.1"), OldTLSPort: secure("http/1.1"),
		80: o.serveHTTP, HTTPPort: o.serveHTTP, BannerPort: serveBanner,
	} {
		listener, err := net.Listen("tcp", ":"+strconv.Itoa(port))
		if err != nil {
			return nil, errors.Join(err, o.close())
		}
		o.closers = append(o.closers, listener)
		go serve(tappedListener{listener, o})
	}
	echo, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(Shared4, EchoPort)))
	if err != nil {
		return nil, errors.Join(err, o.close())
	}
	o.closers = append(o.closers, echo)
	go o.serveEcho(echo)
	return o, nil
}

func (o *Origin) serveHTTP(l net.Listener) {
	_ = o.server.Serve(l) // it ends only when it is closed
}

func (o *Origin) close() error {
	err := o.server.Close()
	for _, c := range o.closers {
		c.Close()
	}
	return err
}

func (o *Origin) serve(w http.ResponseWriter, r *http.Request) {
	o.mu.Lock()
	o.requests = append(o.requests, Request{r.Host, r.Method, r.RequestURI, r.Proto, r.RemoteAddr, r.Header.Clone()})
	o.mu.Unlock()
	// If a handler ends before a small body has arrived, net/http resets the stream, and curl may drop the response.
	const small = 64 << 10
	if r.ProtoMajor == 2 && r.ContentLength > 0 && r.ContentLength <= small {
		defer func() { _, _ = io.Copy(io.Discard, r.Body) }() // the client reports a failure
	}
	if strings.Contains(r.URL.Path, "//") { // the mux would redirect
		fmt.Fprintln(w, "hello from", r.Host)
		return
	}
	o.ServeHTTP(w, r)
}

// Requests returns those so far for host, with any port, or all of them for "".
func (o *Origin) Requests(host string) []Request {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(o.requests), func(r Request) bool {
		return host != "" && r.Host != host && !strings.HasPrefix(r.Host, host+":")
	})
}

// Saw reports whether text was in a datagram, in the first bytes of a connection, or in a request's line or header.
func (o *Origin) Saw(text string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.ContainsFunc(o.openings, func(b *[]byte) bool { return bytes.Contains(*b, []byte(text)) }) ||
		slices.ContainsFunc(o.requests, func(r Request) bool { return strings.Contains(fmt.Sprint(r), text) })
}

// Contacts counts the connections and datagrams so far.
func (o *Origin) Contacts() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.openings)
}

// ContactsOn is Contacts for one port. A connection that is cut at its TLS hello may be counted after its client has
// failed, so a later check that nothing arrives must not count that port.
func (o *Origin) ContactsOn(port uint16) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.contacts[port]
}

func (o *Origin) newOpening(port uint16, first []byte) *[]byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.contacts[port]++
	o.openings = append(o.openings, &first)
	return &first
}

type tappedListener struct {
	net.Listener
	origin *Origin
}

func (l tappedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	port := l.Addr().(*net.TCPAddr).AddrPort().Port()
	return &tappedConn{Conn: conn, origin: l.origin, opening: l.origin.newOpening(port, nil)}, nil
}

type tappedConn struct {
	net.Conn
	origin  *Origin
	opening *[]byte
	read    int
}

func (c *tappedConn) Read(p []byte) (int, error) {
	const most = 4096
	n, err := c.Conn.Read(p)
	if c.read < most {
		c.read += n
		c.origin.mu.Lock()
		defer c.origin.mu.Unlock()
		*c.opening = append(*c.opening, p[:n]...)
	}
	return n, err
}

func serveBanner(l net.Listener) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, io.MultiReader(strings.NewReader(Banner), conn)) // the client reports a failure
		}()
	}
}

func (o *Origin) serveEcho(conn *net.UDPConn) {
	for {
		buffer := make([]byte, 2048)
		n, from, err := conn.ReadFromUDP(buffer)
		if err != nil {
			return
		}
		o.newOpening(EchoPort, buffer[:n])
		_, _ = conn.WriteToUDP(buffer[:n], from) // as above
	}
}

// Content returns n bytes that are always the same, and do not compress.
func Content(n int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), n) }

// Digest returns the SHA-256 of what r holds, or the error.
func Digest(r io.Reader) string {
	h := sha256.New()
	if _, err := io.Copy(h, r); err != nil {
		return err.Error()
	}
	return hex.EncodeToString(h.Sum(nil))
}
