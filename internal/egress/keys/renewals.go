package keys

import (
	"sync"
	"time"
)

// renewals counts the refresh tokens that a Ring is spending.
type renewals struct {
	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

// begin adds one to running, unless the Ring is closed.
func (r *renewals) begin() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.running.Add(1)
	}
	return !r.closed
}

// Close waits for a refresh token that is being renewed, since its successor would be lost with this process.
// No other renewal starts afterwards.
func (r *Ring) Close() {
	const longest = 20 * time.Second
	r.renewals.mu.Lock()
	r.renewals.closed = true
	r.renewals.mu.Unlock()
	done := make(chan struct{})
	go func() {
		r.renewals.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(longest):
	}
}
