package creds

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const storedKey = "real-0123456789abcdef"

// fileServer serves content. If most is not zero, it sends no more than that of a range.
type fileServer struct {
	content string
	most    int
}

func (s fileServer) RoundTrip(r *http.Request) (*http.Response, error) {
	first, last := 0, len(s.content)
	if n, _ := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last); n > 0 && s.most > 0 {
		r.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", first, min(last, first+s.most-1)))
	}
	recorder := httptest.NewRecorder()
	http.ServeContent(recorder, r, "a.txt", time.Time{}, strings.NewReader(s.content))
	return recorder.Result(), nil
}

func fetchRange(t require.TestingT, from http.RoundTripper, method, ranges string) (*http.Response, string, error) {
	request := httptest.NewRequest(method, "/", nil)
	request.Body, request.Header["Range"] = nil, []string{ranges}
	response, err := from.RoundTrip(request)
	if err != nil {
		return nil, "", err
	}
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response, string(body), nil
}

func masking(t require.TestingT, server fileServer) *Exchange {
	key := NewKey("k", "", Source{Fetch: func(context.Context) (Token, error) { return Token{Value: storedKey}, nil }})
	_, err := key.Get(context.Background())
	require.NoError(t, err)
	return &Exchange{Next: server, Masked: []*Key{key}}
}

func masked(content string) string {
	return strings.ReplaceAll(content, storedKey, strings.Repeat("*", len(storedKey)))
}

func TestARangeIsThatOfTheMaskedResource(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		content := strings.Repeat("<", rapid.IntRange(0, 40).Draw(t, "before")) + storedKey + strings.Repeat(">", rapid.IntRange(0, 40).Draw(t, "after"))
		first, length := rapid.IntRange(0, 130).Draw(t, "first"), rapid.IntRange(1, 60).Draw(t, "length")
		ranges := "bytes=" + rapid.SampledFrom([]string{fmt.Sprint(first, "-", first+length-1), fmt.Sprint(first, "-"), fmt.Sprint("-", length)}).Draw(t, "form")
		method := rapid.SampledFrom([]string{"GET", "HEAD"}).Draw(t, "method")
		want, wantBody, _ := fetchRange(t, fileServer{content: masked(content)}, method, ranges)
		got, body, err := fetchRange(t, masking(t, fileServer{content: content}), method, ranges)
		require.NoError(t, err)
		require.Equal(t, want.StatusCode, got.StatusCode)
		require.Equal(t, want.Header.Get("Content-Range"), got.Header.Get("Content-Range"))
		if want.StatusCode == http.StatusPartialContent {
			require.Equal(t, wantBody, body)
			require.Equal(t, want.ContentLength, got.ContentLength)
		}
	})
}

func TestOddRangesShowNothingOfAKey(t *testing.T) {
	content := strings.Repeat("<", 100) + storedKey + strings.Repeat(">", 100)
	for first := range len(content) {
		response, body, err := fetchRange(t, masking(t, fileServer{content, 64}), "GET", fmt.Sprint("bytes=", first, "-"))
		require.NoError(t, err)
		require.NotEmpty(t, body)
		require.Equal(t, masked(content)[first:first+len(body)], body, "from a server that sends less than it is asked for")
		require.Equal(t, fmt.Sprintf("bytes %d-%d/%d", first, first+len(body)-1, len(content)), response.Header.Get("Content-Range"))
	}
	for _, ranges := range []string{"bytes=100-109,110-120", "bytes=+100-109"} {
		_, body, err := fetchRange(t, masking(t, fileServer{content: content}), "GET", ranges)
		require.NoError(t, err)
		require.Equal(t, masked(content), body)
	}
	for _, ranges := range []string{"bytes=100-109,110-120", "bytes=105-200"} {
		_, _, err := fetchRange(t, masking(t, fileServer{content: content}), "POST", ranges)
		require.ErrorIs(t, err, errUnmaskablePart)
	}
}
