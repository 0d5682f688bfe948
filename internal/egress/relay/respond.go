package relay

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	"sbxd/creds"
	"sbxd/internal/audit"
)

// eagerBody sends what has been written before it waits for more. ReverseProxy does that by itself only for
// a body of unknown length, or at the price of a separate write for every header.
type eagerBody struct {
	io.ReadCloser
	flush   func() error
	started bool
}

func (b *eagerBody) Read(p []byte) (int, error) {
	if b.started {
		if err := b.flush(); err != nil {
			return 0, err
		}
	}
	b.started = true
	return b.ReadCloser.Read(p)
}

func (x *exchange) refuse(rw http.ResponseWriter, r *http.Request) {
	if !x.relay.Explain {
		if r.ProtoMajor == 1 {
			reset(x.session.conn)
		}
		panic(http.ErrAbortHandler)
	}
	record := x.record
	record.Sandbox = x.relay.Sandbox
	headline := fmt.Sprintf("Blocked by sbxd: %s (%s)", record.Subject(), record.Why())
	advice := "No rule can allow this as it is."
	if x.relay.RulesAt != "" && record.Remedy != "" {
		advice = fmt.Sprintf("If the task needs it, ask the user to allow %s in %s.", audit.Printable(record.Remedy), x.relay.RulesAt)
		headline += ". " + advice
	} else if command := record.Advice(); command != "" {
		headline += ". Ask the user to run: " + command
		advice = "If the task needs it, ask the user to run this outside the sandbox:\n  " + command
	}
	text := fmt.Sprintf("sbxd blocked this request to %s (%s).\n%s\nTrying again will not help.", record.Subject(), record.Why(), advice)
	if x.relay.Notes != "" {
		text += " " + x.relay.Notes + " lists what is allowed."
	}
	x.respond(rw, r, http.StatusForbidden, headline, text)
}

func (x *exchange) badGateway(rw http.ResponseWriter, r *http.Request, err error) {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		err = fmt.Errorf("the server's certificate is not valid, so nothing was sent: %w", err)
	}
	x.record.Error = err.Error()
	if r.Context().Err() != nil {
		panic(http.ErrAbortHandler) // or net/http would answer 200
	}
	if _, ok := errors.AsType[creds.SigningError](err); ok { // a client would retry a 502
		text := fmt.Sprintf("sbxd did not send the request to %s: %s", x.record.Target(), audit.Printable(err.Error()))
		x.respond(rw, r, http.StatusForbidden, text, text)
		return
	}
	x.relay.noticeProxy(r.Context(), err)
	text := fmt.Sprintf("sbxd could not complete the request to %s: %s", x.record.Target(), audit.Printable(err.Error()))
	x.respond(rw, r, http.StatusBadGateway, text, text)
}

// respond answers in the relay's own name. Each line of the body is a comment, since it may be piped to a shell.
// AWS's clients get an error in the form that they show.
func (x *exchange) respond(rw http.ResponseWriter, r *http.Request, status int, phrase, text string) {
	x.record.Status = status
	header, body := creds.AWSError(r, "SbxdError", text)
	if header == nil {
		header = http.Header{"Content-Type": {"text/plain; charset=utf-8"}}
		body = "# " + strings.ReplaceAll(text, "\n", "\n# ") + "\n"
	}
	header.Set("Cache-Control", "no-store")
	// net/http has no way to set the reason phrase, and it is all that some clients show.
	conn, _, err := http.NewResponseController(rw).Hijack()
	if err != nil {
		maps.Copy(rw.Header(), header)
		rw.Header().Set("Content-Length", strconv.Itoa(len(body)))
		rw.WriteHeader(status)
		_, _ = io.WriteString(rw, body) // the client may be gone
		return
	}
	defer conn.Close()
	response := http.Response{
		StatusCode: status, Status: fmt.Sprintf("%d %s", status, clip(phrase)), ProtoMajor: 1, ProtoMinor: 1, Close: true,
		Header: header, Request: r, ContentLength: int64(len(body)), Body: io.NopCloser(strings.NewReader(body)),
	}
	if conn.SetDeadline(time.Now().Add(linger)) != nil || response.Write(conn) != nil || r.ContentLength == 0 {
		return
	}
	// Closing on unread bytes would reset the connection, and the client would never see the response.
	_, _ = io.Copy(io.Discard, conn)
}
