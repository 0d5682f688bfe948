package creds

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
)

// A compressed object with a checksum is of no use once it has been decoded. It reaches the client as it is, and a
// decoded copy is searched for keys. No byte is passed on until all that can be decoded from it is known to be clean.

var errKeyInObject = errors.New("the response holds a key, and is compressed in a form that must not be changed")

// objectHeaders are the starts of names that give a digest of the encoded bytes, or mark a stored object, whose ETag is one.
var objectHeaders = []string{
	"Content-Digest", "Repr-Digest", "Digest", "Content-Md5", "Docker-Content-Digest", "X-Checksum-",
	"X-Amz-Checksum-", "X-Amz-Request-Id", "X-Goog-Hash", "X-Ms-Blob-", "X-Ms-Content-Crc64",
}

// streamTypes are parts of the types whose messages must not wait for the next, as they would here.
var streamTypes = []string{"event-stream", "eventstream", "ndjson", "jsonl", "json-seq", "grpc", "connect+"}

func mustStayEncoded(r *http.Response) bool {
	applied := appliedCodings(r.Header["Content-Encoding"])
	if len(applied) != 1 || decoders[applied[0]] == nil || !hasBody(r) {
		return false
	}
	if slices.ContainsFunc(messageEncodingHeaders, func(name string) bool { return r.Header[name] != nil }) {
		return false
	}
	for _, header := range []http.Header{r.Header, r.Trailer} {
		for name := range header {
			if slices.ContainsFunc(objectHeaders, func(start string) bool { return strings.HasPrefix(name, start) }) {
				return true
			}
		}
	}
	contentType := strings.ToLower(r.Header.Get("Content-Type"))
	if r.ContentLength < 0 && slices.ContainsFunc(streamTypes, func(t string) bool { return strings.Contains(contentType, t) }) {
		return false
	}
	// The request's own no-transform does not count. A compressed size would tell the workload how near a key is to
	// text that it has the server repeat.
	return slices.Contains(codings(r.Header["Cache-Control"]), "no-transform")
}

func (m *masks) passVerbatim(r *http.Response, asked *part) error {
	if r.StatusCode == http.StatusPartialContent {
		sent := contentRange().FindStringSubmatch(r.Header.Get("Content-Range"))
		if sent == nil || number(sent[1], 0) > 0 || number(sent[2], 0)+1 < number(sent[3], endless) {
			return errUnmaskablePart
		}
	}
	body := &verbatimBody{ReadCloser: r.Body, response: r, raw: search{masks: m}, decoded: search{masks: m}}
	body.input = bufio.NewReaderSize(readerFunc(body.readRaw), searchStep)
	body.open, body.scratch = decoders[appliedCodings(r.Header["Content-Encoding"])[0]], make([]byte, searchStep)
	r.Body = body
	// Until the header has been sent, the client can still be told what is wrong.
	if body.advance(); body.err != nil && !errors.Is(body.err, io.EOF) {
		return body.err
	}
	return asked.trim(r, false)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// search looks for secrets in a stream, however it is split.
type search struct {
	masks *masks
	size  int64
	begun []byte // the end of the stream, if it could be the start of a secret
}

func (s *search) add(data []byte) error {
	s.size += int64(len(data))
	if len(s.begun) > 0 {
		data = append(s.begun, data...)
	}
	if s.masks.find(data) != nil {
		return errKeyInObject
	}
	begun, _ := s.masks.partial(data)
	s.begun = slices.Clone(data[len(data)-begun:])
	return nil
}

// clean returns how much of the stream is known to be no part of a secret.
func (s *search) clean() int64 { return s.size - int64(len(s.begun)) }

const (
	searchStep = 32 << 10
	maxHeld    = 8 << 20
	bitBuffer  = 8 // bytes that a decoder may have taken and not yet used
)

// checkpoint says that the first raw bytes decode to no more than the first decoded ones.
type checkpoint struct{ raw, decoded int64 }

type verbatimBody struct {
	io.ReadCloser
	response *http.Response
	input    *bufio.Reader // the decoder's
	open     func(io.Reader) (io.Reader, error)
	decoder  io.Reader
	scratch  []byte

	raw, decoded search // a gzip header, for one, is not part of the decoded stream
	lastRead     checkpoint
	checkpoints  []checkpoint
	held         []byte // raw bytes that have not been passed on
	passed, safe int64  // offsets in the raw stream
	err          error
}

// readRaw feeds the decoder. That asks for input only when it has used what it had, but it may then still keep output
// back. Once it has given some output and asks again, it has given all that comes of the input before the last read.
func (b *verbatimBody) readRaw(p []byte) (int, error) {
	if b.decoded.size > b.lastRead.decoded {
		b.checkpoints = append(b.checkpoints, checkpoint{b.lastRead.raw - bitBuffer, b.decoded.size})
	}
	b.lastRead = checkpoint{b.raw.size, b.decoded.size}
	if len(b.held) > maxHeld {
		return 0, fmt.Errorf("%d MiB of it decode to nothing", maxHeld>>20)
	}
	n, err := b.ReadCloser.Read(p)
	b.held = append(b.held, p[:n]...)
	if found := b.raw.add(p[:n]); found != nil {
		b.err = found // a decoder need not pass it on
		return 0, found
	}
	return n, err
}

// decode returns the next decoded bytes. What follows the compressed stream could not be searched, and is an error.
func (b *verbatimBody) decode() (data []byte, err error) {
	if b.decoder == nil {
		decoder, err := b.open(b.input)
		if err != nil {
			return nil, b.atEnd(err)
		}
		b.decoder = decoder
	}
	n, err := b.decoder.Read(b.scratch)
	return b.scratch[:n], b.atEnd(err)
}

func (b *verbatimBody) atEnd(err error) error {
	if !errors.Is(err, io.EOF) {
		return err
	}
	if _, err := b.input.ReadByte(); err != nil {
		return err
	}
	return errors.New("data follows the end of the compressed stream")
}

// advance searches on until there are bytes to pass on, or the stream has ended.
func (b *verbatimBody) advance() {
	for b.safe == b.passed && b.err == nil {
		data, err := b.decode()
		switch found := cmp.Or(b.err, b.decoded.add(data)); {
		case found != nil:
			b.err = found
			if b.raw.masks.cut != nil {
				b.raw.masks.cut()
			}
		case errors.Is(err, io.EOF):
			b.safe, b.err = b.raw.size, io.EOF
		case err != nil:
			b.err = fmt.Errorf("search the compressed response for keys: %w", err)
		default:
			for len(b.checkpoints) > 0 && b.checkpoints[0].decoded <= b.decoded.clean() {
				b.safe = max(b.safe, min(b.checkpoints[0].raw, b.raw.clean()))
				b.checkpoints = b.checkpoints[1:]
			}
		}
		if b.err != nil {
			b.raw.masks.header(b.response.Trailer)
		}
	}
}

func (b *verbatimBody) Read(p []byte) (int, error) {
	b.advance()
	n := copy(p, b.held[:b.safe-b.passed])
	b.held, b.passed = b.held[n:], b.passed+int64(n)
	if b.passed < b.safe {
		return n, nil
	}
	return n, b.err
}
