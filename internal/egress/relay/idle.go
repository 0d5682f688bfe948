package relay

import (
	"slices"
	"sync"
	"time"
)

// idleConns keeps an inlineClient's connections between their requests.
type idleConns struct {
	mu     sync.Mutex
	hosts  map[string][]*inlineConn // the latest is last
	count  int
	expiry *time.Timer // nil while there is no host
}

// set needs i.mu.
func (i *idleConns) set(host string, conns []*inlineConn) {
	if i.expiry == nil {
		i.hosts, i.expiry = map[string][]*inlineConn{}, time.AfterFunc(expiryStep, i.expire)
	}
	i.count += len(conns) - len(i.hosts[host])
	i.hosts[host] = conns
}

// take returns a connection to host, or nil.
func (i *idleConns) take(host string) (conn *inlineConn) {
	i.mu.Lock()
	defer i.mu.Unlock()
	conns := i.hosts[host]
	if last := len(conns) - 1; last >= 0 {
		conn, conns[last] = conns[last], nil
		i.set(host, conns[:last])
	}
	return conn
}

func (i *idleConns) put(conn *inlineConn) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.count >= maxIdle || len(i.hosts[conn.host]) >= maxIdlePerHost {
		conn.abort()
		return
	}
	conn.used = time.Now()
	i.set(conn.host, append(i.hosts[conn.host], conn))
}

const expiryStep = idleTimeout / 6

// expire closes the connections that are too old or that their servers have closed, and forgets hosts that have none.
func (i *idleConns) expire() {
	i.mu.Lock()
	defer i.mu.Unlock()
	for host, conns := range i.hosts {
		i.set(host, slices.DeleteFunc(conns, func(conn *inlineConn) bool {
			over := time.Since(conn.used) > idleTimeout-expiryStep || !conn.plain.silent()
			if over {
				conn.abort()
			}
			return over
		}))
		if len(i.hosts[host]) == 0 {
			delete(i.hosts, host)
		}
	}
	if len(i.hosts) == 0 {
		i.expiry = nil
	} else {
		i.expiry.Reset(expiryStep)
	}
}
