package creds

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
)

// masks overwrites secrets with as many asterisks, which keeps lengths and binary framing intact.
type masks struct {
	secrets [][]byte // the longest first
	cut     func()   // see Exchange.Cut
}

func newMasks(secrets []string) *masks {
	slices.SortFunc(secrets, func(a, b string) int {
		if len(a) != len(b) {
			return len(b) - len(a)
		}
		return strings.Compare(a, b)
	})
	m := &masks{}
	for _, secret := range slices.Compact(secrets) {
		if secret != "" {
			m.secrets = append(m.secrets, []byte(secret))
		}
	}
	return m
}

// add masks one more secret.
func (m *masks) add(secret string) {
	m.secrets = append(m.secrets, []byte(secret))
	slices.SortStableFunc(m.secrets, func(a, b []byte) int { return len(b) - len(a) })
}

func overwrite(data []byte, offset int, spans []span) {
	for _, s := range spans {
		for i := max(s.from-offset, 0); i < min(s.to-offset, len(data)); i++ {
			data[i] = '*'
		}
	}
}

func (m *masks) text(text string) string {
	data := []byte(text)
	found := m.find(data)
	if found == nil {
		return text
	}
	overwrite(data, 0, found)
	return string(data)
}

func (m *masks) header(header http.Header) {
	for name, values := range header {
		if slices.ContainsFunc(m.secrets, func(secret []byte) bool {
			const shortest = 8 // anything shorter could be part of an ordinary name
			return len(secret) >= shortest && len(secret) <= len(name) && strings.Contains(strings.ToLower(name), strings.ToLower(string(secret)))
		}) {
			delete(header, name)
		} else if name != "Content-Length" {
			for i, value := range values {
				values[i] = m.text(value)
			}
		}
	}
}

// margin is how far a secret can reach beyond one of its bytes.
func (m *masks) margin() int64 {
	if m.secrets == nil {
		return 0
	}
	return int64(len(m.secrets[0]) - 1)
}

func (m *masks) response(r *http.Response, asked *part) error {
	if r.StatusCode == http.StatusSwitchingProtocols && r.Header.Get("Sec-Websocket-Extensions") != "" {
		return errors.New("the server chose a WebSocket extension that was not offered, in which a key could not be masked")
	}
	r.Status = m.text(r.Status)
	m.header(r.Header)
	m.header(r.Trailer)
	if upgraded, ok := r.Body.(io.ReadWriteCloser); ok && r.StatusCode == http.StatusSwitchingProtocols {
		r.Body = maskedUpgrade{&maskedBody{ReadCloser: upgraded, masks: m}, upgraded}
		return nil
	}
	if mustStayEncoded(r) {
		return m.passVerbatim(r, asked)
	}
	decoded, err := decode(r)
	if err != nil {
		return err
	}
	r.Body = &maskedBody{ReadCloser: r.Body, masks: m, response: r}
	return asked.trim(r, decoded)
}

type maskedUpgrade struct {
	*maskedBody
	io.Writer
}

// partial returns how many bytes at the end of data could be the start of a secret (begun), and how many of
// those must wait until that is known (held).
//
// A message may end with a secret's first byte by chance, and the next may come only once it is answered. So a
// start of up to three bytes, usually a well-known prefix, is let through; the rest is masked if it follows.
func (m *masks) partial(data []byte) (begun, held int) {
	const mostFree = 3
	for _, secret := range m.secrets {
		tail := data[max(len(data)-len(secret)+1, 0):]
		for len(tail) > 0 && !bytes.HasPrefix(secret, tail) {
			next := bytes.IndexByte(tail[1:], secret[0])
			if next < 0 {
				next = len(tail) - 1
			}
			tail = tail[next+1:]
		}
		if begun = max(begun, len(tail)); len(tail) > min(mostFree, len(secret)/4) {
			held = max(held, len(tail))
		}
	}
	return begun, held
}

// maskedBody masks a stream, however it is split.
type maskedBody struct {
	io.ReadCloser
	masks    *masks
	response *http.Response // whose trailer follows the body; may be nil

	begun []byte // the end of the stream so far, unmasked, if it could be the start of a secret
	held  []byte // the end of begun that has not been passed on, with what is known to be secret masked
	ready []byte
	err   error
}

func (b *maskedBody) Read(p []byte) (int, error) {
	for len(b.ready) == 0 && b.err == nil && len(p) > 0 {
		var n int
		n, b.err = b.ReadCloser.Read(p)
		if b.err != nil && b.response != nil {
			b.masks.header(b.response.Trailer)
		}
		window, out := p[:n], p[:n] // as a rule, nothing is copied
		if len(b.begun) > 0 {
			window, out = append(b.begun, window...), append(b.held, out...)
		}
		found := b.masks.find(window)
		begun, held := b.masks.partial(window)
		b.begun = slices.Clone(window[len(window)-begun:])
		overwrite(out, len(window)-len(out), found)
		if held = min(held, len(out)); errors.Is(b.err, io.EOF) {
			held = 0
		}
		b.held, out = slices.Clone(out[len(out)-held:]), out[:len(out)-held]
		if len(window) == n && len(out) > 0 {
			return len(out), b.err
		}
		b.ready = out
	}
	n := copy(p, b.ready)
	if b.ready = b.ready[n:]; len(b.ready) > 0 {
		return n, nil
	}
	return n, b.err
}
