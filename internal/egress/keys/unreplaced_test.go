package keys

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/policy"
)

func TestAPlaceholderThatLeavesIsReportedOnce(t *testing.T) {
	const signed = "AWS4-HMAC-SHA256 Credential=PH/20260101/r/s3/aws4_request, SignedHeaders=host, Signature=ab"
	c := policy.Credential{Env: []string{"TOKEN"}, Inject: []policy.Injection{
		{On: "any.test,stored.test"}, {On: "header.test", Header: "X-Key"}, {On: "https://some.test/v1/**"},
		{On: "path.test", Path: "/bot{secret}/"},
	}}
	host := newHost(t)
	require.NoError(t, host.Store.Set("key", "the-real-key", []string{"any.test", "header.test", "some.test", "path.test"}))
	ring, err := Open(t.Context(), host, map[string]policy.Credential{"key": c}, nil)
	require.NoError(t, err)
	expand := strings.NewReplacer("PH", c.Placeholder("key")).Replace
	for _, c := range []struct{ address, authorization, want string }{
		{"any.test/?key=PH", "Bearer PH", ""},
		{"path.test/botPH/send", "", ""},
		{"other.test/?X-Amz-Credential=theirs&X-Amz-Signature=ab", "", ""},
		{"any.test/botPH/send", "", "any.test unreplaced, in the path: no injection"},
		{"path.test/botPH/PH", "", "in the path"},
		{"header.test/?key=PH", "", "in the query: the key goes only in the places"},
		{"other.test/", "Bearer PH", "in the header Authorization: the key is not for that host"},
		{"stored.test/", "Bearer PH", "stored with --host"},
		{"some.test/v2", "Bearer PH", `no "on" of the credential matches`},
		{"any.test/", signed, `"sigv4"`},
		{"other.test/", signed, `"sigv4"`},
		{"any.test/?X-Amz-Credential=PH%2F2026&X-Amz-Signature=ab", "", `"sigv4"`},
	} {
		var notices []string
		in := newInjector(t, ring)
		in.Notice = func(line string) { notices = append(notices, line) }
		for range 2 {
			received(t, in, "https://"+expand(c.address), http.Header{"Authorization": {expand(c.authorization)}})
		}
		if c.want == "" {
			require.Empty(t, notices, c.address)
			continue
		}
		require.Len(t, notices, 1, c.address)
		require.Contains(t, notices[0], c.want)
		require.NotContains(t, notices[0], "the-real-key")
	}
}

func TestASignatureFromAPlaceholderSecretIsReported(t *testing.T) {
	c := policy.Credential{Env: []string{"AWS_SECRET_ACCESS_KEY"}, Inject: []policy.Injection{{On: "s3.test"}}}
	ring, err := Open(t.Context(), newHost(t, "AWS_SECRET_ACCESS_KEY=real"), map[string]policy.Credential{"key": c}, nil)
	require.NoError(t, err)
	var notice string
	in := newInjector(t, ring)
	in.Notice = func(line string) { notice = line }
	received(t, in, "https://s3.test/", http.Header{"Authorization": {"AWS4-HMAC-SHA256 Credential=AKIA/x, Signature=ab"}})
	require.Contains(t, notice, `"sigv4"`)

	request := httptest.NewRequest(http.MethodGet, "http://s3.test/?k="+c.Placeholder("key"), nil)
	ok := server(func(*http.Request) (int, string) { return http.StatusOK, "" })
	_, err = in.RoundTripByAddress(ok, request, policy.Request{Name: "s3.test"})
	require.NoError(t, err)
	require.Contains(t, notice, "an address rule")
}
