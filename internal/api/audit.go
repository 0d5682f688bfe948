package api

import "sbxd/internal/audit"

// Audit asks for a sandbox's records, which follow an Activity that says whose they are. An id, or its start, may
// stand for the name. With no sandbox, it asks for an Activity for each that has records.
type Audit struct {
	Target
	Denied bool `json:"denied,omitempty"` // only refusals, and lost records
	Follow bool `json:"follow,omitempty"` // until the sandbox ends
}

// Watch asks for the Activity of a running sandbox or, with none, of each.
type Watch struct {
	Target
	MaxConns *int `json:"max_conns,omitempty"` // list only so many, the busiest
}

// Activity describes a sandbox's log and, in answer to Watch, what the sandbox is doing.
type Activity struct {
	audit.Log
	Totals    audit.Totals   `json:"totals,omitzero"`
	Open      int            `json:"open,omitempty"` // connections, listed or not
	Conns     []audit.Record `json:"conns,omitempty"`
	Questions []audit.Record `json:"questions,omitempty"` // what --on-deny ask is holding
	Refused   []audit.Record `json:"refused,omitempty"`   // the latest of what is still refused, newest first
}
