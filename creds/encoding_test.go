package creds

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
)

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	io.WriteString(w, text)
	w.Close()
	return out.String()
}

func frame(flags byte, message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(message)))) + message
}

// receive returns what a client gets of a response from a server that has the key.
func receive(t *testing.T, response *http.Response) (*http.Response, error) {
	answer := server(func(*http.Request) *http.Response { return response })
	return exchange(answer, Injection{Key: fixedKey(), Query: "key"}).RoundTrip(get(t, "https://api.test/", http.Header{}))
}

func TestCompressionThatCannotBeReadIsNotOffered(t *testing.T) {
	got := sent(t, get(t, "https://api.test/", http.Header{
		"Grpc-Accept-Encoding": {"gzip"}, "Connect-Accept-Encoding": {"gzip"}, "A-Im": {"gzip"}, "Te": {"gzip, trailers"},
		"Sec-Websocket-Extensions": {"permessage-deflate"}, "Accept-Encoding": {"dcb, gzip"},
	}), Injection{Key: fixedKey()})
	require.Equal(t, http.Header{"Te": {"trailers"}, "Accept-Encoding": {"gzip"}}, got.Header)
}

func TestCompressedMessagesAreMasked(t *testing.T) {
	const webTrailer, connectEnd = 0x80, 2
	echo := strings.Repeat("key="+realKey, 3)
	masked := strings.ReplaceAll(echo, realKey, strings.Repeat("*", len(realKey)))
	stream := frame(1, gzipped(echo)) + frame(0, echo) + frame(0, "") + frame(1, "") +
		frame(webTrailer|1, gzipped(echo)) + frame(connectEnd|1, gzipped(echo))
	want := frame(0, masked) + frame(0, masked) + frame(0, "") + frame(0, "") +
		frame(webTrailer, masked) + frame(connectEnd, masked)
	for _, response := range []*http.Response{
		respond(http.Header{"Grpc-Encoding": {"gzip"}}, stream),
		respond(http.Header{"Connect-Content-Encoding": {"gzip"}}, stream),
		respond(http.Header{"Grpc-Encoding": {"gzip"}, "Content-Encoding": {"gzip"}}, gzipped(stream)),
	} {
		response.Body = io.NopCloser(iotest.OneByteReader(response.Body))
		got, err := receive(t, response)
		require.NoError(t, err)
		body, err := io.ReadAll(got.Body)
		require.NoError(t, err)
		// A key's first three bytes may pass where a read ends within them.
		require.Equal(t, want, strings.ReplaceAll(string(body), realKey[:3], "***"))
		require.Empty(t, got.Header)
	}
}

func TestACompressedMessageDoesNotWaitForTheNext(t *testing.T) {
	r, w := io.Pipe()
	defer w.Close()
	go io.WriteString(w, frame(1, gzipped("first")))
	defer time.AfterFunc(time.Minute, func() { w.CloseWithError(errors.New("it was held up")) }).Stop()
	response := respond(http.Header{"Grpc-Encoding": {"gzip"}}, "")
	response.Body, response.ContentLength = r, -1
	got, err := receive(t, response)
	require.NoError(t, err)
	message := make([]byte, len(frame(0, "first")))
	_, err = io.ReadFull(got.Body, message)
	require.NoError(t, err)
	require.Equal(t, frame(0, "first"), string(message))
}

func TestWhatCannotBeMaskedIsRefused(t *testing.T) {
	upgrade := respond(http.Header{"Sec-Websocket-Extensions": {"permessage-deflate"}}, "")
	upgrade.StatusCode = http.StatusSwitchingProtocols
	for _, response := range []*http.Response{
		upgrade,
		respond(http.Header{"Content-Encoding": {"compress"}}, "x"),
		respond(http.Header{"Grpc-Encoding": {"snappy"}}, "x"),
		respond(http.Header{"Grpc-Encoding": {"gzip"}, "Content-Type": {"application/grpc-web-text"}}, "x"),
	} {
		_, err := receive(t, response)
		require.ErrorContains(t, err, "a key could not be masked")
	}
	for stream, want := range map[string]string{
		frame(1, gzipped(strings.Repeat("x", maxMessage+1))): "larger than 32 MiB",
		frame(1, gzipped(realKey))[:20]:                      "unexpected EOF",
		frame(1, gzipped(realKey))[:framePrefix]:             "unexpected EOF",
	} {
		got, err := receive(t, respond(http.Header{"Grpc-Encoding": {"gzip"}}, stream))
		require.NoError(t, err)
		body, err := io.ReadAll(got.Body)
		require.ErrorContains(t, err, want)
		require.Empty(t, body)
	}
}
