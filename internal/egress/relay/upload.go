package relay

import (
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// linger is the longest that the relay reads a request to which it has already responded.
	linger = 5 * time.Second
	// uploadPause is the silence after which a client is taken to have stopped sending.
	uploadPause = 250 * time.Millisecond
)

// upload is the body of an HTTP/2 request. net/http resets a stream whose response ends before its request, and
// curl then drops the part of the response that it has not yet handled.
type upload struct {
	io.ReadCloser
	mu    sync.Mutex // the transport may still be reading when the response has ended
	ended atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	n, err := u.ReadCloser.Read(p)
	if err != nil {
		u.ended.Store(true)
	}
	return n, err
}

// discardRest sends the response, and then reads the request until the client stops sending.
func (u *upload) discardRest(rw http.ResponseWriter) {
	control := http.NewResponseController(rw)
	if u.ended.Load() || control.Flush() != nil {
		return
	}
	discarded := buffers.Get()
	defer buffers.Put(discarded)
	for start := time.Now(); time.Since(start) < linger; {
		if control.SetReadDeadline(time.Now().Add(uploadPause)) != nil {
			return
		}
		if _, err := u.Read(discarded); err != nil {
			return
		}
	}
}
