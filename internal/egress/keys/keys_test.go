package keys

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/policy"
	"sbxd/internal/sys/caller"
)

// server answers requests in memory.
type server func(*http.Request) (status int, body string)

func (s server) RoundTrip(request *http.Request) (*http.Response, error) {
	status, body := s(request)
	return &http.Response{
		StatusCode: status, Header: http.Header{"Content-Type": {"application/json"}}, Request: request,
		ContentLength: int64(len(body)), Body: io.NopCloser(strings.NewReader(body)),
	}, nil
}

func newHost(t *testing.T, env ...string) Host {
	return Host{Caller: caller.Caller{UID: os.Geteuid(), Home: t.TempDir()}, Env: env, Store: Store{t.TempDir()}, Logins: t.TempDir()}
}

// openOne opens a credential called "key", which goes to *.test in X-Key.
func openOne(t *testing.T, host Host, secret *policy.Secret) (*Ring, error) {
	c := policy.Credential{Env: []string{"TOKEN"}, Inject: []policy.Injection{{On: "*.test", Header: "X-Key"}}}
	return Open(t.Context(), host, map[string]policy.Credential{"key": c}, map[string]*policy.Secret{"key": secret})
}

func TestAStoredSecretGoesToNoOtherTokenServer(t *testing.T) {
	stored := &policy.Secret{Stored: "s"}
	for name, grant := range map[string]policy.OAuth2{
		"the refresh token": {RefreshToken: stored}, "the client secret": {ClientSecret: stored},
	} {
		host := newHost(t)
		var asked []string
		host.Transport = server(func(r *http.Request) (int, string) {
			asked = append(asked, r.URL.Host)
			return http.StatusOK, `{"access_token": "access", "refresh_token": "successor"}`
		})
		require.NoError(t, host.Store.Set("s", "stored-key", []string{"api.test"}))
		open := func(tokenURL string) error {
			grant.TokenURL, grant.ClientID = tokenURL, "app"
			_, err := openOne(t, host, &policy.Secret{OAuth2: &grant})
			return err
		}
		refusal := name + ": it was stored with --host for other hosts than other.test"
		require.ErrorContains(t, open("https://other.test/token"), refusal)
		require.NoError(t, open("https://API.test:8443/token"))
		require.ErrorContains(t, open("https://other.test/token"), refusal, "also once it has been rotated")
		require.Equal(t, []string{"API.test:8443"}, asked)
	}
}

func TestTheDefaultSource(t *testing.T) {
	host := newHost(t)
	_, err := openOne(t, host, nil)
	require.ErrorContains(t, err, "store one with: sbxd secret set key")
	value := func() string {
		ring, err := openOne(t, host, nil)
		require.NoError(t, err)
		return ring.Manifest().Credentials[0].Token.Value
	}
	host.Env = []string{"TOKEN=overridden", "TOKEN=variable"}
	require.Equal(t, "variable", value())
	require.NoError(t, host.Store.Set("TOKEN", "stored-as-the-variable", nil))
	require.Equal(t, "stored-as-the-variable", value())
	require.NoError(t, host.Store.Set("key", "stored-as-the-credential", nil))
	require.Equal(t, "stored-as-the-credential", value())
}

func TestOpenReportsKeysThatAreNotSent(t *testing.T) {
	host := newHost(t)
	require.NoError(t, host.Store.Set("limited", "stored-key", []string{"a.test"}))
	open := func(on string) (*Ring, error) {
		inject := []policy.Injection{{On: on}}
		return Open(t.Context(), host, map[string]policy.Credential{
			"limited": {Inject: inject}, "optional": {Inject: inject, Optional: true},
		}, nil)
	}
	_, err := open("b.test")
	require.ErrorContains(t, err, "for other hosts than b.test")
	ring, err := open("a.test,b.test")
	require.NoError(t, err)
	require.Equal(t, []string{"optional"}, ring.Missing)
	require.Len(t, ring.Notices, 1)
	require.Contains(t, ring.Notices[0], "limited is not sent everywhere")
}

func TestGuard(t *testing.T) {
	ring, err := openOne(t, newHost(t, "TOKEN=the-real-key"), nil)
	require.NoError(t, err)
	env, err := ring.Guard([]string{"TOKEN=the-real-key", "TOKEN_TYPE=bearer"})
	require.NoError(t, err)
	require.Equal(t, []string{"TOKEN_TYPE=bearer"}, env)
	_, err = ring.Guard([]string{"URL=https://me:the-real-key@api.test"})
	require.ErrorContains(t, err, "URL would carry the real key of key")
}

func TestAKeyFileIsHiddenAndTheWayToItProtected(t *testing.T) {
	host := newHost(t)
	home, err := filepath.EvalSymlinks(host.Caller.Home)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(home+"/target", []byte("file-key\n"), 0o600))
	require.NoError(t, os.Symlink("target", home+"/link"))
	ring, err := openOne(t, host, &policy.Secret{File: "~/link"})
	require.NoError(t, err)
	require.Equal(t, []string{home + "/target"}, ring.Files)
	require.Subset(t, ring.Trusted, []string{home, home + "/link", home + "/target"})
}

func TestTheZeroRing(t *testing.T) {
	var ring Ring
	require.False(t, ring.Changed("key"))
	_, err := ring.Fetch(t.Context(), "key")
	require.ErrorContains(t, err, `no credential called "key"`)
	require.Empty(t, received(t, newInjector(t, &ring), "https://api.test/", http.Header{}).Header)
}
