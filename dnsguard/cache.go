package dnsguard

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	maxCacheBytes  = 4 << 20
	maxNegativeTTL = 30 * time.Second
	// timeoutTTL is for a client that asks again at once after a failure. It must not wait through all attempts anew.
	timeoutTTL = time.Second
)

type cacheKey struct {
	config *config // a new resolver, as when a VPN comes up, may know better
	name   string
	kind   Type
}

type cacheEntry struct {
	ready   chan struct{} // closed once the rest is set
	reply   *dns.Msg
	err     error
	expires time.Time
	size    int
}

// cache holds replies for their TTL, and lets equal questions that are under way share one reply.
type cache struct {
	mu      sync.Mutex
	entries map[cacheKey]*cacheEntry
	size    int
}

func newCache() *cache { return &cache{entries: map[cacheKey]*cacheEntry{}} }

// get returns a reply, which must not be changed, and how much of its TTL is left.
func (c *cache) get(ctx context.Context, config *config, name string, kind Type) (*dns.Msg, time.Duration, error) {
	key := cacheKey{config, name, kind}
	c.mu.Lock()
	e := c.entries[key]
	fresh := e == nil || e.size > 0 && !time.Now().Before(e.expires)
	if fresh {
		c.evict(key)
		e = &cacheEntry{ready: make(chan struct{})}
		c.entries[key] = e
	}
	c.mu.Unlock()

	if fresh {
		reply, err := ask(ctx, config, name, kind)
		c.store(key, e, reply, err, errors.Is(err, os.ErrDeadlineExceeded) && !hasDeadline(ctx))
	} else {
		select {
		case <-e.ready:
		case <-ctx.Done():
			return nil, 0, fmt.Errorf("the host's resolver: %w", ctx.Err())
		}
	}
	return e.reply, max(time.Until(e.expires).Round(time.Second), 0), e.err
}

// hasDeadline reports whether a question may have got less time than resolv.conf gives it.
func hasDeadline(ctx context.Context) bool {
	_, has := ctx.Deadline()
	return has
}

func (c *cache) store(key cacheKey, e *cacheEntry, reply *dns.Msg, err error, timedOut bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer close(e.ready)
	const overhead = 256
	e.reply, e.err = reply, err
	switch {
	case timedOut:
		e.expires, e.size = time.Now().Add(timeoutTTL), overhead
	case err != nil:
		delete(c.entries, key)
		return
	default:
		e.expires, e.size = time.Now().Add(lifetime(reply)), overhead+reply.Len()
	}
	c.size += e.size
	for other := range c.entries { // in random order, which is as good as any against a flood
		if c.size <= maxCacheBytes {
			break
		}
		c.evict(other)
	}
}

// evict leaves questions that are under way alone.
func (c *cache) evict(key cacheKey) {
	if e := c.entries[key]; e != nil && e.size > 0 {
		c.size -= e.size
		delete(c.entries, key)
	}
}

func lifetime(reply *dns.Msg) time.Duration {
	ttl := MaxTTL
	if len(reply.Answer) == 0 {
		ttl = 0 // without an SOA record, an absence is not to be cached
		for _, record := range reply.Ns {
			if soa, ok := record.(*dns.SOA); ok {
				ttl = min(maxNegativeTTL, time.Duration(min(soa.Minttl, soa.Hdr.Ttl))*time.Second)
			}
		}
	}
	for _, record := range reply.Answer {
		ttl = min(ttl, time.Duration(record.Header().Ttl)*time.Second)
	}
	return ttl
}
