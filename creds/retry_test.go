package creds

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestGitHubIsAskedAgainWhenItSays(t *testing.T) {
	private, err := rsa.GenerateKey(rand.Reader, 1024)
	require.NoError(t, err)
	keyFile := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(private)})
	start := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC) // of synctest's clock
	date := func(after time.Duration) []string { return []string{start.Add(after).Format(http.TimeFormat)} }
	reset := []string{fmt.Sprint(start.Add(9 * time.Minute).Unix())}
	const limited = "is limiting the rate of requests"
	for _, c := range []struct {
		status      int
		header      http.Header
		body, cause string
		wait        time.Duration
	}{
		{403, http.Header{"Retry-After": {"90"}}, "", limited, 90 * time.Second},
		{429, http.Header{"Retry-After": {"2"}}, "", limited, 2 * time.Second},
		{429, http.Header{"Retry-After": date(63 * time.Minute), "Date": date(time.Hour)}, "", limited, 3 * time.Minute},
		{429, http.Header{"Retry-After": {"999999"}}, "", limited, time.Hour},
		{429, http.Header{}, "", limited, time.Minute},
		{403, http.Header{}, "You have exceeded a secondary rate limit", limited, time.Minute},
		{403, http.Header{"X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": reset}, "", limited, 9 * time.Minute},
		{403, http.Header{"X-Ratelimit-Remaining": {"7"}, "X-Ratelimit-Reset": reset}, "", "suspended", backoff},
		{503, http.Header{"Retry-After": {"30"}}, "", "is unavailable", 30 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			requests := 0
			key := NewKey("k", "", GitHubApp{
				APIURL: "https://api.test", PrivateKey: func() ([]byte, error) { return keyFile, nil },
				Transport: server(func(*http.Request) *http.Response {
					requests++
					response := respond(c.header, c.body)
					response.StatusCode = c.status
					return response
				}),
			}.Source())
			for n, after := range []time.Duration{0, c.wait - time.Second, time.Second} {
				time.Sleep(after)
				_, err := key.Renew(t.Context())
				require.ErrorContains(t, err, c.cause)
				require.Equal(t, max(n, 1), requests, c)
			}
		})
	}
}
