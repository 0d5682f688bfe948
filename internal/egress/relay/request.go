package relay

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"sbxd/internal/audit"
	"sbxd/internal/policy"
)

// exchange is one request on its way through the relay.
type exchange struct {
	relay   *Relay
	session *session
	route   Route
	request policy.Request
	record  audit.Record
	cancel  context.CancelCauseFunc
}

// cutError is why a request was ended midway.
type cutError struct{ policy.Verdict }

func (e cutError) Error() string { return e.Why() }

// ServeHTTP implements http.Handler.
func (w *web) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor == 1 || r.ContentLength == 0 {
		w.handle(rw, r)
		return
	}
	body := &upload{ReadCloser: r.Body}
	r.Body = body
	// A successful request of unknown length may be a stream in both directions, whose client waits for the end.
	if status := w.handle(rw, r); r.ContentLength > 0 || status >= http.StatusMultipleChoices {
		defer w.relay.streams.Add(-1)
		if w.relay.streams.Add(1) <= maxStreams {
			body.discardRest(rw)
		}
	}
}

// handle decides on a request, and then forwards or refuses it.
func (w *web) handle(rw http.ResponseWriter, r *http.Request) (status int) {
	conn := r.Context().Value(connKey{}).(*webConn)
	conn.requests.RLock()
	defer conn.requests.RUnlock()
	x := &exchange{relay: w.relay, session: conn.session}
	ctx := r.Context()
	if r.ProtoMajor == 1 { // net/http gives up on a client that has merely finished sending
		ctx = context.WithoutCancel(ctx)
	}
	ctx, x.cancel = context.WithCancelCause(context.WithValue(ctx, exchangeKey{}, x))
	defer x.cancel(nil)
	if r.ProtoMajor == 1 {
		defer context.AfterFunc(r.Context(), func() { x.awaitHangUp(ctx) })()
	}

	changes := w.relay.changes.Load()
	x.decide(ctx, r, conn.name)
	x.record = x.newRecord()
	if x.route.Allow {
		defer w.relay.Begin(x.record)()
	}
	defer func() { // also when the response is aborted by a panic
		if cut, ok := errors.AsType[cutError](context.Cause(ctx)); ok {
			x.record = x.record.WithVerdict(cut.Verdict)
		}
		w.relay.Record(x.record)
	}()
	if !x.route.Allow {
		x.refuse(rw, r)
		return x.record.Status
	}
	if r.ProtoMajor > 1 {
		defer w.relay.streams.Add(-1)
		if w.relay.streams.Add(1) > maxStreams {
			x.record.Error = "too many requests at once"
			x.respond(rw, r, http.StatusServiceUnavailable, "", "sbxd: "+x.record.Error)
			return x.record.Status
		}
	}
	defer x.session.track(x)()
	if w.relay.changes.Load() != changes {
		x.recheck()
	}
	if r.ProtoMajor == 1 {
		rw = gatheringWriter{rw, &conn.gatheredWrites}
	}
	x.forward(rw, r.WithContext(ctx))
	return x.record.Status
}

func (x *exchange) newRecord() audit.Record {
	record := x.session.record(audit.HTTP, x.route)
	record.Method, record.Path = clip(x.request.Method), clip(x.request.Path)
	return record
}

// awaitHangUp ends the request once its client, whose stream has ended, is known to read no more either.
func (x *exchange) awaitHangUp(ctx context.Context) {
	defer x.cancel(nil)
	for pause := time.Millisecond; ; pause = min(2*pause, hangUpPoll) {
		if gone, err := x.relay.Router.HungUp(x.session.conn); gone || err != nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-x.session.ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (s *session) track(x *exchange) (forget func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exchanges[x] = true
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.exchanges, x)
	}
}

// recheck ends a download or a WebSocket whose request would be refused now.
func (x *exchange) recheck() {
	now := x.relay.Router.Again(x.route.Name, x.session.client.Wanted, x.request.Service.Scheme)
	if now.Allow && !now.ByAddress {
		now.Verdict = x.relay.Router.Request(x.request)
	}
	if !now.Allow {
		x.cancel(cutError{now.Verdict})
	}
}

func clip(text string) string {
	const most = 1024
	return text[:min(len(text), most)]
}

// decide decides on a request that came in TLS to helloName, or in the clear if that is empty.
func (x *exchange) decide(ctx context.Context, r *http.Request, helloName string) {
	router, to := x.relay.Router, x.session.client.Wanted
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
	var named Route
	decide := func() Route {
		named = router.Named(ctx, to, clip(host), x.request.Service.Scheme)
		route := named
		switch {
		case !route.Allow:
			// A rule for the name would be of no use to a request that the administrator forbids.
			if route.Remedy != "" && route.Name != to.Addr().String() {
				if verdict := router.Request(x.request); verdict.Bounded() {
					route.Verdict = verdict
				}
			}
		case r.Method == http.MethodConnect:
			route.Verdict = policy.Verdict{Reason: "a tunnel could lead anywhere"}
		case !route.ByAddress:
			route.Verdict = router.Request(x.request)
		}
		return route
	}
	// In TLS, the name has had its turn to wait.
	if x.route = decide(); x.relay.askable(x.route) && (named.Allow || !x.session.asked.Swap(true)) {
		x.route = x.session.ask(ctx, x.newRecord(), decide)
	}
	if was := x.session.current(); named.Allow || !was.Allow {
		x.session.decide(named, x.request.Service.Scheme)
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
	proxy.ServeHTTP(rw, r)
}

// RoundTrip implements http.RoundTripper.
func (x *exchange) RoundTrip(request *http.Request) (response *http.Response, err error) {
	transport := x.relay.pool.transportFor(request, x.route)
	if x.route.ByAddress { // nothing says that this address is the name's
		return x.relay.Keys.RoundTripByAddress(transport, request, x.request)
	}
	response, x.record.Credential, err = x.relay.Keys.RoundTrip(transport, request, x.request)
	return response, err
}

// rewrite addresses the request, and undoes what ReverseProxy changes for the sake of a front end.
func (x *exchange) rewrite(p *httputil.ProxyRequest) {
	out := p.Out
	out.URL.Scheme, out.URL.User, out.URL.RawQuery = string(x.request.Service.Scheme), nil, p.In.URL.RawQuery
	// Connections are pooled by this host. One that an address rule allowed must never serve a name.
	out.URL.Host = net.JoinHostPort(x.route.Name, strconv.Itoa(int(x.request.Service.Port)))
	if x.route.ByAddress {
		out.URL.Host = x.route.Addrs[0].String()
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
