package creds

import (
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// RetryError is a source's error when its server has said when to ask again. A Key does not ask before then.
type RetryError struct {
	Reason string
	At     time.Time
}

func (e *RetryError) Error() string {
	return fmt.Sprintf("%s, and asked us to wait until %s", e.Reason, e.At.UTC().Format("15:04:05 MST"))
}

// retryLater bounds the wait, so that a server can cause neither a busy loop nor an outage without end.
func retryLater(server string, status int, wait time.Duration) error {
	problem := "is limiting the rate of requests"
	if status == http.StatusServiceUnavailable {
		problem = "is unavailable"
	}
	return &RetryError{
		Reason: fmt.Sprintf("%s %s (status %d)", server, problem, status),
		At:     time.Now().Round(0).Add(min(max(wait, time.Second), time.Hour)),
	}
}

// waitAsked returns how long a response asks its client to wait. Dates are read by the server's own clock.
func waitAsked(r *http.Response) (wait time.Duration, told bool) {
	now, err := http.ParseTime(r.Header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	if seconds, err := strconv.ParseUint(r.Header.Get("Retry-After"), 10, 32); err == nil {
		return time.Duration(seconds) * time.Second, true
	}
	if at, err := http.ParseTime(r.Header.Get("Retry-After")); err == nil {
		return at.Sub(now), true
	}
	for _, prefix := range []string{"X-Ratelimit-", "X-Rate-Limit-"} {
		// The time of the reset comes with every response, also when the limit is far off.
		reset, err := strconv.ParseInt(r.Header.Get(prefix+"Reset"), 10, 64)
		if err == nil && r.Header.Get(prefix+"Remaining") == "0" {
			return time.Unix(reset, 0).Sub(now), true
		}
	}
	return 0, false
}
