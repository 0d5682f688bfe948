package relay

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"sbxd/internal/audit"
	"sbxd/internal/policy"
)

type routeKey struct{}

// exchange is one request on its way through the relay.
type exchange struct {
	web     *web
	session *session
	route   Route
	request policy.Request
	record  audit.Record
}

// ServeHTTP judges a request, and then forwards or refuses it.
func (w *web) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	conn := r.Context().Value(connKey{}).(*webConn)
	conn.requests.RLock()
	defer conn.requests.RUnlock()
	x := &exchange{web: w, session: conn.session}
	x.judge(r, conn.name)
	x.record = x.session.record(audit.HTTP, x.route)
	x.record.Method, x.record.Path = clip(r.Method), clip(x.request.Path)
	defer func() { w.relay.Record(x.record) }() // also when the response is aborted by a panic
	if x.route.Allow {
		x.forward(rw, r)
	} else {
		x.refuse(rw, r)
	}
}

func clip(text string) string {
	const most = 1024
	return text[:min(len(text), most)]
}

// judge decides on a request that came in TLS to helloName, or in the clear if that is empty.
func (x *exchange) judge(r *http.Request, helloName string) {
	router, to := x.web.relay.Router, x.session.client.Wanted
	host := strings.ToLower(strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), "."))
	x.request = policy.Request{
		Name: policy.Name(host), Service: policy.Service{Scheme: policy.HTTPS, Port: to.Port()}, Method: r.Method, Path: rawPath(r),
	}
	if helloName == "" {
		x.request.Service.Scheme = policy.HTTP
	} else if host != helloName {
		x.route = Route{Name: clip(host), Verdict: policy.Verdict{Reason: hostMismatch}}
		return
	}
	x.route = router.Named(r.Context(), to, clip(host), x.request.Service.Scheme)
	if was, _ := x.session.current(); x.route.Allow || !was.Allow {
		x.session.decide(x.route, x.request.Service.Scheme)
	}
	switch {
	case !x.route.Allow:
	case r.Method == http.MethodConnect:
		x.route.Verdict = policy.Verdict{Reason: "a tunnel could lead anywhere"}
	case !x.route.ByAddress:
		x.route.Verdict = router.Request(x.request)
	}
}

const hostMismatch = "Host differs from the name in the TLS hello"

// rawPath returns the path exactly as the client wrote it.
func rawPath(r *http.Request) string {
	path, _, _ := strings.Cut(r.RequestURI, "?")
	if strings.HasPrefix(path, "/") || path == "*" {
		return path
	}
	if path = r.URL.EscapedPath(); path == "" {
		return "/"
	}
	return path
}

func (x *exchange) forward(rw http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(rw)
	_ = control.EnableFullDuplex()    // HTTP/2 always is
	rw.Header()["Content-Type"] = nil // or net/http would guess one
	proxy := httputil.ReverseProxy{
		Rewrite: x.rewrite, Transport: x, BufferPool: &buffers, ErrorLog: quiet,
		ModifyResponse: func(response *http.Response) error {
			x.record.Status = response.StatusCode
			if response.ContentLength > 0 {
				response.Body = &eagerBody{ReadCloser: response.Body, flush: control.Flush}
			}
			return nil
		},
		ErrorHandler: x.badGateway,
	}
	proxy.ServeHTTP(rw, r.WithContext(context.WithValue(r.Context(), routeKey{}, x.route)))
}

// RoundTrip implements http.RoundTripper.
func (x *exchange) RoundTrip(request *http.Request) (response *http.Response, err error) {
	if x.route.ByAddress { // nothing says that this address is the name's
		return x.web.transport.RoundTrip(request)
	}
	response, x.record.Credential, err = x.web.relay.Keys.RoundTrip(x.web.transport, request, x.request)
	return response, err
}

// rewrite addresses the request, and undoes what ReverseProxy changes for the sake of a front end.
func (x *exchange) rewrite(p *httputil.ProxyRequest) {
	out := p.Out
	out.URL.Scheme, out.URL.User, out.URL.RawQuery = string(x.request.Service.Scheme), nil, p.In.URL.RawQuery
	// Connections are pooled by this host. One that an address rule allowed must never serve a name.
	out.URL.Host = net.JoinHostPort(x.route.Name, strconv.Itoa(int(x.request.Service.Port)))
	if x.route.ByAddress {
		out.URL.Host = x.session.client.Wanted.String()
	}
	if path := x.request.Path; out.URL.EscapedPath() != path && !strings.HasPrefix(path, "//") {
		out.URL.Opaque = path
	}
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := p.In.Header[name]; ok {
			out.Header[name] = values
		}
	}
	// After a switch to HTTP/2 or TLS, further requests would pass unread.
	if upgrade := strings.ToLower(out.Header.Get("Upgrade")); slices.ContainsFunc([]string{"h2", "http", "tls"},
		func(protocol string) bool { return strings.Contains(upgrade, protocol) }) {
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
	}
}

var buffers bufferPool

type bufferPool struct{ pool sync.Pool }

type buffer = [64 << 10]byte

func (p *bufferPool) Get() []byte {
	if b, ok := p.pool.Get().(*buffer); ok {
		return b[:]
	}
	return new(buffer)[:]
}

func (p *bufferPool) Put(b []byte) { p.pool.Put((*buffer)(b)) }
