package keys

import (
	"context"
	"errors"
	"time"

	"sbxd/creds"
)

// firstToken fetches a key at the start. It sits out a rate limit, unless that would hold the start up for long.
func (h Host) firstToken(ctx context.Context, key *creds.Key) (creds.Token, error) {
	const longest = 30 * time.Second
	deadline := time.Now().Add(longest)
	for {
		token, err := key.Get(ctx)
		limit, limited := errors.AsType[*creds.RetryError](err)
		if !limited || limit.At.After(deadline) {
			return token, err
		}
		h.notice("waiting for the key " + key.Name + ": " + limit.Error())
		select {
		case <-ctx.Done():
			return creds.Token{}, ctx.Err()
		case <-time.After(time.Until(limit.At)):
		}
	}
}

func (h Host) notice(line string) {
	if h.Notice != nil {
		h.Notice(line)
	}
}
