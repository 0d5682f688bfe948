package creds

import (
	"slices"
	"time"
)

// Issued is a token that a source has given. A server may echo it long after it was sent, or after it was replaced.
type Issued struct {
	Value     string
	MaskUntil time.Time // zero for ever
}

// history is the tokens of one key that are masked. Only time removes one. A limit on their number would let a
// workload push a valid token out, by provoking the 401s that make new ones.
type history struct {
	tokens []Issued
	forms  []string // of all the tokens; the slice is replaced and never changed, so readers can share it
}

// maskUntil returns when a token that was fetched now can be forgotten. That is long after its expiry, which for a
// command's output is only a guess.
func maskUntil(token Token, now time.Time) time.Time {
	const lifetimes, longest = 32, 365 * 24 * time.Hour
	lifetime := token.Expires.Sub(now).Abs()
	if token.Expires.IsZero() || lifetime > longest {
		return time.Time{}
	}
	return now.Add(lifetime + max(lifetimes*lifetime, time.Hour))
}

// add records tokens, and forgets the earlier ones whose time is over.
func (h *history) add(now time.Time, tokens ...Issued) {
	h.tokens = slices.DeleteFunc(h.tokens, func(t Issued) bool {
		return !t.MaskUntil.IsZero() && now.After(t.MaskUntil)
	})
	for _, token := range tokens {
		i := slices.IndexFunc(h.tokens, func(t Issued) bool { return t.Value == token.Value })
		switch {
		case i < 0:
			h.tokens = append(h.tokens, token)
		case h.tokens[i].MaskUntil.IsZero():
		case token.MaskUntil.IsZero() || token.MaskUntil.After(h.tokens[i].MaskUntil):
			h.tokens[i] = token
		}
	}
	h.forms = nil
	for _, token := range h.tokens {
		h.forms = append(h.forms, tokenForms(token.Value)...)
	}
}
