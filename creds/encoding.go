package creds

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

// A key cannot be masked in compressed bytes, so responses reach the client decoded. verbatim.go has the exception.

var decoders = map[string]func(io.Reader) (io.Reader, error){
	"gzip":    newGzip,
	"x-gzip":  newGzip,
	"deflate": newDeflate,
	"br":      func(r io.Reader) (io.Reader, error) { return brotli.NewReader(r), nil },
	"zstd": func(r io.Reader) (io.Reader, error) {
		const window = 8 << 20 // the most that HTTP allows, by RFC 9659
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
	},
}

func newGzip(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }

// newDeflate also takes the bare stream that some servers send in place of zlib's.
func newDeflate(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	header, err := buffered.Peek(2)
	if err != nil {
		return nil, err
	}
	if header[0]&0x0f == 8 && (int(header[0])<<8|int(header[1]))%31 == 0 {
		return zlib.NewReader(buffered)
	}
	return flate.NewReader(buffered), nil
}

func codings(values []string) []string {
	list := strings.ToLower(strings.ReplaceAll(strings.Join(values, ","), " ", ""))
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

func appliedCodings(values []string) []string {
	return slices.DeleteFunc(codings(values), func(coding string) bool { return coding == "identity" })
}

// askForReadable keeps a request from asking for a response that we could not read.
func askForReadable(header http.Header) {
	for _, name := range []string{"Sec-Websocket-Extensions", "Grpc-Accept-Encoding", "Connect-Accept-Encoding", "A-Im"} {
		header.Del(name)
	}
	trailers := slices.Contains(codings(header["Te"]), "trailers") // gRPC needs this; TE's other values are compressions
	header.Del("Te")
	if trailers {
		header.Set("Te", "trailers")
	}
	asked, ok := header["Accept-Encoding"]
	if !ok {
		return
	}
	// A part of a compressed stream cannot be decoded.
	partial := slices.ContainsFunc(rangeHeaders, func(name string) bool { return header[name] != nil })
	readable := slices.DeleteFunc(codings(asked), func(coding string) bool {
		name, _, _ := strings.Cut(coding, ";")
		return partial || decoders[name] == nil
	})
	if len(readable) == 0 {
		readable = []string{"identity"}
	}
	header.Set("Accept-Encoding", strings.Join(readable, ", "))
}

func hasBody(r *http.Response) bool {
	return r.ContentLength != 0 && r.Request.Method != http.MethodHead && r.StatusCode != http.StatusNotModified
}

// decode undoes the compression of a response's body and of the messages in it, and reports whether there was any.
func decode(r *http.Response) (bool, error) {
	if !hasBody(r) {
		return false, nil
	}
	const most = 3
	applied := appliedCodings(r.Header["Content-Encoding"])
	if len(applied) > most || slices.ContainsFunc(applied, func(c string) bool { return decoders[c] == nil }) {
		return false, errors.New("the response has a Content-Encoding in which a key could not be masked")
	}
	for _, coding := range slices.Backward(applied) {
		r.Body = &decodedBody{ReadCloser: r.Body, open: decoders[coding]}
	}
	framed, err := decodeMessages(r)
	if err != nil || !framed && len(applied) == 0 {
		return false, err
	}
	r.ContentLength = -1
	for _, name := range []string{"Content-Encoding", "Content-Length", "Content-Digest", "Content-Md5"} {
		r.Header.Del(name)
	}
	return true, nil
}

// decodedBody starts decoding at the first read, since that waits for the server.
type decodedBody struct {
	io.ReadCloser
	open    func(io.Reader) (io.Reader, error)
	decoded io.Reader
}

func (b *decodedBody) Read(p []byte) (n int, err error) {
	if b.decoded == nil {
		decoded, err := b.open(b.ReadCloser)
		if err != nil {
			return 0, err
		}
		b.decoded = decoded
	}
	if n, err = b.decoded.Read(p); errors.Is(err, io.EOF) {
		// The trailer comes with the end of the outer stream, and must be there when ours ends.
		if _, err := io.Copy(io.Discard, b.ReadCloser); err != nil {
			return n, err
		}
	}
	return n, err
}
