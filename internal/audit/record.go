// Package audit is the record of a sandbox's decisions (record.go), its store (store.go), and how it is shown to people.
package audit

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"sbxd/internal/policy"
)

// Version is the version of the record format.
const Version = 1

// Kind says what a record is about.
type Kind string

// The kinds.
const (
	DNS     Kind = "dns"
	Open    Kind = "open"    // an allowed connection began
	Connect Kind = "connect" // a connection ended, or was refused
	HTTP    Kind = "http"
	Policy  Kind = "policy"
	Lost    Kind = "lost"
	SSH     Kind = "ssh" // a request to the caller's ssh agent
)

// Verdict is Allow or Deny.
type Verdict string

// The verdicts.
const (
	Allow Verdict = "allow"
	Deny  Verdict = "deny"
)

// Lane says who carried a connection.
type Lane string

// The lanes.
const (
	Kernel Lane = "kernel"
	Relay  Lane = "relay"
)

// Time is written in UTC, to the millisecond.
type Time struct{ time.Time }

// MarshalJSON implements json.Marshaler.
func (t Time) MarshalJSON() ([]byte, error) {
	return json.Marshal(t.UTC().Format("2006-01-02T15:04:05.000Z"))
}

// Process is who caused a decision.
type Process struct {
	PID  int    `json:"pid,omitempty"` // the host's
	Comm string `json:"comm,omitempty"`

	Cgroup uint32 `json:"cgroup,omitempty"` // as package bpf has it; no stored record has it
}

// Traffic is the size of a connection that has ended.
type Traffic struct {
	BytesOut   uint64 `json:"bytes_out"`
	BytesIn    uint64 `json:"bytes_in"`
	DurationMS int64  `json:"duration_ms"`
}

// Bytes is the sum of both directions.
func (t Traffic) Bytes() uint64 { return t.BytesOut + t.BytesIn }

// Record is one line of the audit. Name, Comm, Method and Path are chosen by the workload: see Printable.
type Record struct {
	V         int          `json:"v"`
	Time      Time         `json:"time"`
	Sandbox   string       `json:"sandbox"`
	SandboxID string       `json:"sandbox_id"`
	Container string       `json:"container,omitempty"` // of a pod
	Conn      uint64       `json:"conn,omitempty"`
	Kind      Kind         `json:"kind"`
	Verdict   Verdict      `json:"verdict,omitempty"`
	Name      string       `json:"name,omitempty"`
	Type      string       `json:"type,omitempty"`
	Addr      netip.Addr   `json:"addr,omitzero"`
	Addrs     []netip.Addr `json:"addrs,omitempty"`
	Port      uint16       `json:"port,omitempty"`
	UDP       bool         `json:"udp,omitempty"`
	Lane      Lane         `json:"lane,omitempty"`
	Rule      string       `json:"rule,omitempty"`
	Reason    string       `json:"reason,omitempty"`
	Remedy    string       `json:"remedy,omitempty"`
	Error     string       `json:"error,omitempty"`
	Process
	*Traffic
	Method     string `json:"method,omitempty"`
	Path       string `json:"path,omitempty"`
	Status     int    `json:"status,omitempty"`
	Credential string `json:"credential,omitempty"`
	Count      uint64 `json:"count,omitempty"`

	SSH *SSHUse `json:"ssh,omitempty"`
}

// From returns the record as one of a sandbox's, made now unless it has a time.
func (r Record) From(sandbox, id string) Record {
	r.V, r.Sandbox, r.SandboxID = Version, sandbox, id
	if r.Time.IsZero() {
		r.Time.Time = time.Now()
	}
	return r
}

// WithVerdict returns the record with the verdict filled in.
func (r Record) WithVerdict(v policy.Verdict) Record {
	r.Verdict, r.Rule, r.Reason, r.Remedy = Deny, v.Rule, string(v.Reason), v.Remedy
	if v.Allow {
		r.Verdict = Allow
	}
	return r
}

// MarshalJSON implements json.Marshaler. JSON lets DEL, C1 controls and bidi marks stand as they are; a terminal must not get them.
func (r Record) MarshalJSON() ([]byte, error) {
	type plain Record
	text, err := json.Marshal(plain(r))
	if !slices.ContainsFunc(text, func(b byte) bool { return b >= unicode.MaxASCII }) {
		return text, err
	}
	var safe []byte
	for _, c := range string(text) {
		if unicode.IsPrint(c) {
			safe = utf8.AppendRune(safe, c)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, c) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return safe, nil
}

// Carried returns the record's traffic, which is zero if it has none.
func (r Record) Carried() Traffic {
	if r.Traffic == nil {
		return Traffic{}
	}
	return *r.Traffic
}

// weight is the number of records that r stands for.
func (r Record) weight() uint64 { return max(r.Count, 1) }

// Refusal reports whether r refuses something that the workload wanted of the network.
func (r Record) Refusal() bool {
	// Programs look up their own address, and open connections in advance. Neither refusal is missed.
	harmless := r.Type == "PTR" || r.Reason == NothingSent
	return r.Verdict == Deny && r.Kind != Policy && r.Kind != SSH && !harmless
}
