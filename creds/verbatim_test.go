package creds

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

type compressor interface {
	io.WriteCloser
	Flush() error
}

var compressors = map[string]func(io.Writer) compressor{
	"gzip":    func(w io.Writer) compressor { return gzip.NewWriter(w) },
	"deflate": func(w io.Writer) compressor { return zlib.NewWriter(w) },
	"br":      func(w io.Writer) compressor { return brotli.NewWriterLevel(w, 2) },
	"zstd": func(w io.Writer) compressor {
		z, _ := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
		return z
	},
}

// compress flushes after each part.
func compress(coding string, parts ...string) string {
	var out bytes.Buffer
	w := compressors[coding](&out)
	for _, part := range parts {
		io.WriteString(w, part)
		w.Flush()
	}
	w.Close()
	return out.String()
}

// filler shares no character with the start of the key.
func filler(random *rand.Rand, size int) string {
	text := make([]byte, size)
	for i := range text {
		text[i] = byte('A' + random.IntN(16))
	}
	return string(text)
}

// object returns what a client gets of a body that must not be changed, and that arrives in pieces of random sizes.
func object(t *testing.T, random *rand.Rand, coding, body string) (string, error) {
	response := respond(http.Header{"Content-Encoding": {coding}, "Cache-Control": {"public, No-Transform"}}, body)
	rest, most := strings.NewReader(body), 16<<random.IntN(12)
	response.Body = io.NopCloser(readerFunc(func(p []byte) (int, error) {
		return rest.Read(p[:min(len(p), 1+random.IntN(most))])
	}))
	got, err := receive(t, response)
	if err != nil {
		return "", err
	}
	require.Equal(t, coding, got.Header.Get("Content-Encoding"))
	require.EqualValues(t, len(body), got.ContentLength)
	received, err := io.ReadAll(got.Body)
	return string(received), err
}

func TestWhichResponsesStayCompressed(t *testing.T) {
	for _, c := range []struct {
		header http.Header
		stays  bool
	}{
		{http.Header{}, false},
		{http.Header{"Cache-Control": {"no-transform"}}, true},
		{http.Header{"Cache-Control": {"no-transform"}, "Content-Type": {"text/event-stream"}}, false},
		{http.Header{"Content-Digest": {"x"}}, true},
		{http.Header{"Content-Md5": {"x"}}, true},
		{http.Header{"X-Goog-Hash": {"x"}}, true},
		{http.Header{"X-Amz-Checksum-Crc32": {"x"}}, true},
	} {
		c.header.Set("Content-Encoding", "gzip")
		want := c.header.Clone()
		response := respond(c.header, gzipped("text"))
		response.ContentLength = -1
		got, err := receive(t, response)
		require.NoError(t, err)
		body, err := io.ReadAll(got.Body)
		require.NoError(t, err)
		if c.stays {
			require.Equal(t, gzipped("text"), string(body))
			require.Equal(t, want, got.Header)
		} else {
			require.Equal(t, "text", string(body))
		}
	}
}

func TestAnObjectArrivesWholeOrIsCutBeforeTheKey(t *testing.T) {
	for coding := range compressors {
		random := rand.New(rand.NewPCG(1, 2))
		text, passed := filler(random, 300<<10), 0
		clean := compress(coding, text, realKey[:20])
		got, err := object(t, random, coding, clean)
		require.NoError(t, err, coding)
		require.True(t, got == clean, coding)
		for n := range 12 {
			// The key lies across the end of a decoder's window, and its halves may be flushed apart.
			before, split := text[:(1+random.IntN(8))<<15-random.IntN(len(realKey))], random.IntN(len(realKey))
			parts := []string{before + realKey[:split], realKey[split:] + text[:1000]}
			if n%2 == 0 {
				parts = []string{strings.Join(parts, "")}
			}
			got, err := object(t, random, coding, compress(coding, parts...))
			require.ErrorIs(t, err, errKeyInObject, coding)
			passed += len(got)
			if decoder, err := decoders[coding](strings.NewReader(got)); err == nil {
				decoded, _ := io.ReadAll(decoder)
				require.LessOrEqual(t, len(decoded), len(before), coding)
			}
		}
		require.NotZero(t, passed, "%s is streamed", coding)
	}
}

func TestNothingUnsearchedPassesInAnObject(t *testing.T) {
	var named bytes.Buffer
	w := gzip.NewWriter(&named)
	w.Name = realKey
	w.Close()
	for _, c := range []struct{ coding, body, want string }{
		{"gzip", named.String(), "holds a key"},
		{"gzip", gzipped(realKey[:9]) + gzipped(realKey[9:]), "holds a key"},
		{"gzip", gzipped(realKey)[:30], "unexpected EOF"},
		{"deflate", compress("deflate", "text") + gzipped(realKey), "data follows"},
	} {
		got, err := object(t, rand.New(rand.NewPCG(1, 2)), c.coding, c.body)
		require.ErrorContains(t, err, c.want)
		require.Empty(t, got)
	}
}

func TestARangeOfAnObject(t *testing.T) {
	body := gzipped("text")
	for size, want := range map[int]error{len(body): nil, 1000: errUnmaskablePart} {
		response := respond(http.Header{
			"Content-Encoding": {"gzip"}, "X-Goog-Hash": {"x"}, "Content-Range": {fmt.Sprintf("bytes 0-%d/%d", len(body)-1, size)},
		}, body)
		response.StatusCode = http.StatusPartialContent
		x := exchange(func(*http.Request) *http.Response { return response }, Injection{Key: fixedKey(), Query: "key"})
		got, err := x.RoundTrip(get(t, "https://api.test/", http.Header{"Range": {"bytes=2-"}}))
		require.Equal(t, want, err)
		if err == nil {
			received, _ := io.ReadAll(got.Body)
			require.Equal(t, body[2:], string(received))
		}
	}
}

// The size of a compressed response that repeats both a key and a guess at it would tell how good the guess is.
func TestAClientCannotAskForAResponseToStayCompressed(t *testing.T) {
	answer := func(*http.Request) *http.Response {
		return respond(http.Header{"Content-Encoding": {"gzip"}}, gzipped("text"))
	}
	request := get(t, "https://api.test/", http.Header{"Cache-Control": {"no-transform"}})
	got, err := exchange(answer, Injection{Key: fixedKey(), Query: "key"}).RoundTrip(request)
	require.NoError(t, err)
	require.Empty(t, got.Header.Get("Content-Encoding"))
	require.EqualValues(t, -1, got.ContentLength)
}
