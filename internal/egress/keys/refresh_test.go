package keys

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"sbxd/internal/policy"
)

// rotatingServer takes each refresh token once. It needs a second for that.
type rotatingServer struct {
	bodyOnly bool   // it does not read the client's secret from a header
	before   func() // runs when the current token has arrived
	status   int    // if set, the answer to the current token
	refusal  string

	mu             sync.Mutex
	issued, sent   int
	reused, madeUp int
}

func (s *rotatingServer) answer(r *http.Request) (int, string) {
	time.Sleep(time.Second)
	s.mu.Lock()
	defer s.mu.Unlock()
	token := r.PostFormValue("refresh_token")
	current := token == fmt.Sprint("refresh-", s.issued)
	switch {
	case current:
		s.sent++
	case token[:8] == "refresh-":
		s.reused++
	default:
		s.madeUp++
	}
	switch {
	case s.bodyOnly && r.PostFormValue("client_secret") == "":
		return http.StatusUnauthorized, `{"error": "invalid_client"}`
	case !current:
		return http.StatusBadRequest, `{"error": "invalid_grant"}`
	case s.status != 0:
		return s.status, s.refusal
	case s.before != nil:
		s.before()
	}
	s.issued++
	return http.StatusOK, fmt.Sprintf(`{"access_token": "access-%d", "refresh_token": "refresh-%[1]d", "expires_in": 3600}`, s.issued)
}

func (s *rotatingServer) host(t *testing.T) Host {
	host := newHost(t, "REFRESH=refresh-0", "SECRET=client-secret")
	host.Transport = server(s.answer)
	require.NoError(t, host.Store.Set("login", "refresh-0", nil))
	require.NoError(t, os.WriteFile(host.Caller.Home+"/login", []byte("refresh-0\n"), 0o600))
	return host
}

func refreshing(from policy.Secret, scopes ...string) *policy.Secret {
	return &policy.Secret{OAuth2: &policy.OAuth2{
		TokenURL: "https://login.test/", ClientID: "app", ClientSecret: &policy.Secret{Env: "SECRET"},
		RefreshToken: &from, Scopes: scopes,
	}}
}

func firstOf(t *testing.T, host Host, secret *policy.Secret) string {
	ring, err := openOne(t, host, secret)
	require.NoError(t, err)
	return ring.FirstValues()[0]
}

func TestRingsShareEachRenewal(t *testing.T) {
	for _, from := range []policy.Secret{{Stored: "login"}, {File: "~/login"}, {Env: "REFRESH"}} {
		synctest.Test(t, func(t *testing.T) {
			var s rotatingServer
			var notices []string
			host := s.host(t)
			host.Notice = func(line string) { notices = append(notices, line) }
			var all sync.WaitGroup
			for range 8 {
				all.Go(func() {
					ring, err := openOne(t, host, refreshing(from))
					if !assert.NoError(t, err) {
						return
					}
					// The first is renewed for its age, and the second after a 401.
					for n, after := range []time.Duration{56 * time.Minute, time.Minute} {
						time.Sleep(after)
						token, err := ring.Fetch(t.Context(), "key")
						assert.NoError(t, err)
						assert.Equal(t, fmt.Sprint("access-", n+2), token.Value)
					}
				})
			}
			all.Wait()
			require.Equal(t, "access-4", firstOf(t, host, refreshing(from, "other-scope")))
			require.Equal(t, "access-3", firstOf(t, host, refreshing(from)))
			require.Equal(t, []int{4, 0}, []int{s.sent, s.reused})

			host.Logins = t.TempDir() // as after a restart of the machine
			_, err := openOne(t, host, refreshing(from))
			if from.Env == "" {
				require.NoError(t, err)
				require.Empty(t, notices)
				return
			}
			require.ErrorContains(t, err, "the variable REFRESH cannot take the new one; put it in a stored secret")
			require.Len(t, notices, 1)
			require.Contains(t, notices[0], "cannot be written to the variable REFRESH")
		})
	}
}

func TestAFailedRenewalSendsTheTokenOnce(t *testing.T) {
	for status, refusal := range map[int]string{
		400: `{"error": "invalid_grant"}`, 401: `{"error": "invalid_client"}`, 500: "", 200: "{}",
	} {
		synctest.Test(t, func(t *testing.T) {
			s := rotatingServer{status: status, refusal: refusal}
			_, err := openOne(t, s.host(t), refreshing(policy.Secret{Stored: "login"}))
			require.Error(t, err)
			require.Equal(t, 1, s.sent)
		})
	}
}

func TestAServerThatReadsOnlyTheBody(t *testing.T) {
	for auth, madeUp := range map[policy.ClientAuth]int{"": 1, policy.AuthInBody: 0} {
		synctest.Test(t, func(t *testing.T) {
			s := rotatingServer{bodyOnly: true}
			host, secret := s.host(t), refreshing(policy.Secret{Stored: "login"})
			secret.OAuth2.ClientAuth = auth
			require.Equal(t, "access-1", firstOf(t, host, secret))
			time.Sleep(time.Hour)
			require.Equal(t, "access-2", firstOf(t, host, secret))
			require.Equal(t, []int{2, madeUp}, []int{s.sent, s.madeUp})
		})
	}
}

func TestATokenThatCannotBeWrittenIsNotLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s rotatingServer
		host := s.host(t)
		// No temporary file can be named after this one, which stops root too.
		long := filepath.Join(host.Caller.Home, fmt.Sprintf("%0255d", 0))
		require.NoError(t, os.Rename(host.Caller.Home+"/login", long))
		for range 2 {
			_, err := openOne(t, host, refreshing(policy.Secret{File: long}))
			require.ErrorContains(t, err, "the new one cannot be written to "+long)
		}
		require.Equal(t, []int{1, 0}, []int{s.sent, s.reused})
	})
}

func TestANewLoginIsNotOverwrittenOrIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s rotatingServer
		host, secret := s.host(t), refreshing(policy.Secret{Stored: "login"})
		s.before = func() { assert.NoError(t, host.Store.Set("login", "refresh-70", nil)) }
		require.Equal(t, "access-1", firstOf(t, host, secret))
		s.before, s.issued = nil, 70
		require.Equal(t, "access-71", firstOf(t, host, secret))
	})
}

func TestAnInterruptedStartStoresTheNewToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		s := rotatingServer{before: func() { cancel(); time.Sleep(time.Second) }}
		host := s.host(t)
		_, err := Open(ctx, host, map[string]policy.Credential{"key": {Inject: []policy.Injection{{On: "a.test"}}}},
			map[string]*policy.Secret{"key": refreshing(policy.Secret{Stored: "login"})})
		require.ErrorIs(t, err, context.Canceled)
		entry, err := host.Store.get("login")
		require.NoError(t, err)
		require.Equal(t, "refresh-1", entry.Value)
	})
}

// limiting answers 429 until its time is over.
type limiting struct {
	http.RoundTripper
	until    time.Time
	requests int
}

func (l *limiting) RoundTrip(r *http.Request) (*http.Response, error) {
	if !time.Now().Before(l.until) {
		return l.RoundTripper.RoundTrip(r)
	}
	l.requests++
	header := http.Header{"Retry-After": {fmt.Sprint(time.Until(l.until).Seconds())}}
	return &http.Response{StatusCode: http.StatusTooManyRequests, Header: header, Body: http.NoBody, Request: r}, nil
}

func TestStartsWaitAsTheyAreTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s rotatingServer
		host, secret := s.host(t), refreshing(policy.Secret{Stored: "login"})
		limit := &limiting{RoundTripper: host.Transport, until: time.Now().Add(2 * time.Minute)}
		host.Transport = limit
		for range 2 {
			_, err := openOne(t, host, secret)
			require.ErrorContains(t, err, "is limiting the rate of requests (status 429), and asked us to wait until 00:02:00")
			time.Sleep(50 * time.Second)
		}
		require.Equal(t, "access-1", firstOf(t, host, secret))
		require.Equal(t, 1, limit.requests)
	})
}
