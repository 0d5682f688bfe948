package relay

import "time"

// StopIfIdle accepts no more connections, unless it has some. Later clients wait in the listeners' queues.
func (r *Relay) StopIfIdle() (stopped bool) {
	if len(r.open()) > 0 {
		return false
	}
	acceptUntil := func(deadline time.Time) {
		for _, listener := range r.listeners {
			_ = listener.SetDeadline(deadline) // one that is closed accepts nothing either
		}
	}
	acceptUntil(time.Now())
	r.admitting.Lock()
	defer r.admitting.Unlock()
	if stopped = len(r.open()) == 0; !stopped {
		acceptUntil(time.Time{})
	}
	return stopped
}
