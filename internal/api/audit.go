package api

import "sbxd/internal/audit"

// Audit asks for a sandbox's records.
type Audit struct {
	Target
}

// Watch asks what a running sandbox is doing.
type Watch struct {
	Target
}

// Activity answers Watch.
type Activity struct {
	Conns []audit.Record `json:"conns,omitempty"`
}
