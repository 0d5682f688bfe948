package creds

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"
)

// Token is a key's value for some time. Print it nowhere.
type Token struct {
	Value   string
	Expires time.Time              // zero for never
	Permits func(host string) bool // nil for every host
	Hosts   []string               // Permits as text, to pass the token to another process
}

// Source is where a key comes from.
type Source struct {
	// Fetch's errors may be shown to the workload, so they must hold nothing secret.
	Fetch func(context.Context) (Token, error)
	// Changed, if set, is asked before each use whether Fetch would give another token. It must be quick,
	// and safe for concurrent use.
	Changed func() bool
	// Renewable says that a server's refusal is a reason to Fetch again.
	Renewable bool
}

// MaxKeySize is the length of the longest key.
const MaxKeySize = 64 << 10

// Clean trims the line end and spaces around a key, and refuses one that could not be a header's value.
func Clean(value string) (string, error) {
	invisible := func(r rune) bool { return unicode.Is(unicode.Cf, r) }
	value = strings.TrimFunc(value, func(r rune) bool { return unicode.IsSpace(r) || invisible(r) })
	switch {
	case value == "":
		return "", errors.New("the key is empty")
	case len(value) > MaxKeySize:
		return "", fmt.Errorf("the key is longer than %d KiB", MaxKeySize>>10)
	case strings.ContainsAny(value, "\r\n"):
		return "", errors.New("the key has a line break in it; it must be one line, with nothing else")
	case !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl) || strings.ContainsFunc(value, invisible):
		return "", errors.New("the key has a control character or an invisible one in it, or is not text")
	}
	return value, nil
}

const (
	fetchTimeout = time.Minute
	renewAhead   = 5 * time.Minute
	// backoff spaces out fetches after one that failed or did not help, which a workload could provoke at any rate.
	backoff = 5 * time.Second
	// Every token has to be masked, so refusals make new ones more slowly once there are manyTokens.
	manyTokens  = 64
	longBackoff = 5 * time.Minute
)

// Key is a credential's current token.
type Key struct {
	Name        string
	Placeholder string // what the sandbox has in its place

	source Source
	now    func() time.Time

	mu       sync.Mutex
	token    Token
	err      error
	renewAt  time.Time     // zero for never
	refused  time.Time     // when a refusal last made us fetch
	fetching chan struct{} // closed when the fetch under way ends
	history  history
}

// NewKey returns a key that has not been fetched yet.
func NewKey(name, placeholder string, source Source) *Key {
	// The monotonic clock stands still while a laptop sleeps, and tokens expire all the same.
	wallClock := func() time.Time { return time.Now().Round(0) }
	return &Key{Name: name, Placeholder: placeholder, source: source, now: wallClock, renewAt: time.Unix(0, 0)}
}

func (k *Key) renewable() bool { return k.source.Renewable }

// Get returns the token. One that is due is renewed, once however many callers there are; they wait for that only if
// the old one is no longer valid.
func (k *Key) Get(ctx context.Context) (Token, error) {
	changed := k.source.Changed != nil && k.source.Changed() // without the mutex, since it may ask another process
	k.mu.Lock()
	defer k.mu.Unlock()
	if changed || k.due() {
		k.startFetch()
	}
	if k.fetching != nil && (changed || !k.valid()) {
		if err := k.awaitFetch(ctx); err != nil {
			return Token{}, err
		}
	}
	if k.err != nil && !k.valid() {
		return Token{}, k.err
	}
	return k.token, nil
}

func (k *Key) due() bool { return !k.renewAt.IsZero() && !k.now().Before(k.renewAt) }

// valid reports whether the token can be used even if a fetch fails. A copy of a file cannot: the file may be gone.
func (k *Key) valid() bool {
	if k.token.Expires.IsZero() {
		return k.source.Renewable && k.token.Value != ""
	}
	return k.now().Before(k.token.Expires)
}

// rejected notes that a server refused token, and returns whether there is another now, or why none could be fetched.
// The token stays in use until there is: a 401 may be about the request, and the workload can provoke one.
func (k *Key) rejected(ctx context.Context, token Token) (another bool, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.source.Renewable && k.token.Value == token.Value {
		k.startEarlyFetch()
	}
	if k.fetching != nil && k.token.Value == token.Value {
		if err := k.awaitFetch(ctx); err != nil {
			return false, err
		}
	}
	if k.token.Value != token.Value {
		return true, nil
	}
	return false, k.err
}

// startEarlyFetch starts a fetch for a token that is not due, unless the last such fetch was too recent. It needs k.mu.
func (k *Key) startEarlyFetch() {
	if later, ok := errors.AsType[*RetryError](k.err); ok && k.now().Before(later.At) {
		return
	}
	wait := backoff
	if len(k.history.tokens) >= manyTokens {
		wait = longBackoff
	}
	if k.now().Sub(k.refused).Abs() >= wait {
		k.refused = k.now()
		k.startFetch()
	}
}

// startFetch starts a fetch, unless one is under way. It needs k.mu.
func (k *Key) startFetch() {
	if k.fetching == nil {
		k.fetching = make(chan struct{})
		go k.fetch() // apart from any caller's context, since others may be waiting when that one gives up
	}
}

// awaitFetch waits for the fetch under way. It needs k.mu, and releases it meanwhile.
func (k *Key) awaitFetch(ctx context.Context) error {
	done := k.fetching
	k.mu.Unlock()
	defer k.mu.Lock()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (k *Key) fetch() {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	token, err := k.source.Fetch(ctx)
	if err == nil {
		token.Value, err = Clean(token.Value)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.err = err
	if err == nil {
		k.setToken(token)
		k.history.add(k.now(), Issued{Value: token.Value, MaskUntil: maskUntil(token, k.now())})
	} else if later, ok := errors.AsType[*RetryError](err); ok {
		k.renewAt = later.At
	} else {
		k.renewAt = k.now().Add(backoff)
	}
	close(k.fetching)
	k.fetching = nil
}

// setToken makes token the current one, and plans its renewal. It needs k.mu.
func (k *Key) setToken(token Token) {
	now := k.now()
	token.Expires = token.Expires.Round(0)
	k.token = token
	switch {
	case token.Expires.IsZero():
		k.renewAt = time.Time{}
	case !token.Expires.After(now): // the clocks disagree, and the server is left to decide
		k.renewAt = now.Add(backoff)
	default:
		k.renewAt = token.RenewAt(now)
	}
}

// RenewAt returns when a token with an expiry is due for renewal, given when it was fetched.
func (t Token) RenewAt(fetched time.Time) time.Time {
	return t.Expires.Add(-min(renewAhead, t.Expires.Sub(fetched)/4))
}

// known returns every form of the key that is to be masked. The caller must not change the slice.
func (k *Key) known() []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.history.forms
}
