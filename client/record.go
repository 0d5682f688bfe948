package client

import (
	"net/netip"
	"time"

	"sbxd/internal/audit"
)

// Record is one entry of a sandbox's audit log. docs/audit.md describes its fields, and its JSON, which is that of
// `sbxd audit --json`.
//
// The sandbox chose Name, Comm, Method and Path, so escape them for a terminal. The methods' results are escaped.
type Record struct {
	Version            int // of the format
	Time               time.Time
	Sandbox, SandboxID string
	Conn               uint64 // the same in all records of one connection
	Kind               RecordKind
	Verdict            Verdict

	Name  string // the host
	Type  string // of a lookup
	Addr  netip.Addr
	Addrs []netip.Addr // the answers to a lookup
	Port  uint16
	UDP   bool
	Lane  Lane

	Rule   string // the rule that decided
	Reason string // for a denial, or for lost records
	Remedy string // a rule that would allow it
	Error  string // why something that was allowed failed

	PID       int    // the host's number for the process
	Comm      string // its name
	Container string // that it is in, in a pod
	Traffic   *Traffic

	Method, Path string
	Status       int
	Credential   string // the name of the key that was sent
	Count        uint64 // how many records this one stands for, if it is not just one

	SSH *SSHUse // set in a record of the kind [RecordSSH]
}

// RecordKind says what a record is about.
type RecordKind string

// The kinds.
const (
	RecordDNS     RecordKind = "dns"
	RecordOpen    RecordKind = "open"    // an allowed connection began
	RecordConnect RecordKind = "connect" // a connection ended, or was refused
	RecordHTTP    RecordKind = "http"
	RecordPolicy  RecordKind = "policy" // a rule was added
	RecordLost    RecordKind = "lost"   // records are missing here
	RecordSSH     RecordKind = "ssh"    // a request to the user's ssh agent
)

// Verdict says whether something was allowed.
type Verdict string

// The verdicts.
const (
	Allowed Verdict = "allow"
	Denied  Verdict = "deny"
)

// Lane says what carried a connection.
type Lane string

// The lanes.
const (
	LaneKernel Lane = "kernel"
	LaneRelay  Lane = "relay"
)

// Traffic is what a connection has carried.
type Traffic struct {
	_                 extensible
	BytesOut, BytesIn uint64
	Duration          time.Duration
}

// String puts the whole record on one line, for people.
func (r Record) String() string { return r.wire().Describe() }

// Target names the host, with its port unless that is the web's.
func (r Record) Target() string { return r.wire().Target() }

// Subject is the target, with the method and path if they are why it was denied.
func (r Record) Subject() string { return r.wire().Subject() }

// Why gives the reason for a denial.
func (r Record) Why() string { return r.wire().Why() }

// Carried returns the record's traffic, which is zero if it has none.
func (r Record) Carried() Traffic {
	if r.Traffic == nil {
		return Traffic{}
	}
	return *r.Traffic
}

// MarshalJSON implements [encoding/json.Marshaler].
func (r Record) MarshalJSON() ([]byte, error) { return r.wire().MarshalJSON() }

// UnmarshalJSON implements [encoding/json.Unmarshaler].
func (r *Record) UnmarshalJSON(data []byte) error { return unmarshalVia(data, r, newRecord) }

func newRecord(r audit.Record) Record {
	record := Record{
		Version: r.V, Time: r.Time.Time, Sandbox: r.Sandbox, SandboxID: r.SandboxID, Conn: r.Conn,
		Kind: RecordKind(r.Kind), Verdict: Verdict(r.Verdict),
		Name: r.Name, Type: r.Type, Addr: r.Addr, Addrs: r.Addrs, Port: r.Port, UDP: r.UDP, Lane: Lane(r.Lane),
		Rule: r.Rule, Reason: r.Reason, Remedy: r.Remedy, Error: r.Error,
		PID: r.PID, Comm: r.Comm, Container: r.Container,
		Method: r.Method, Path: r.Path, Status: r.Status, Credential: r.Credential, Count: r.Count, SSH: newSSHUse(r.SSH),
	}
	if t := r.Traffic; t != nil {
		duration := time.Duration(t.DurationMS) * time.Millisecond
		record.Traffic = &Traffic{BytesOut: t.BytesOut, BytesIn: t.BytesIn, Duration: duration}
	}
	return record
}

func (r Record) wire() audit.Record {
	record := audit.Record{
		V: r.Version, Time: audit.Time{Time: r.Time}, Sandbox: r.Sandbox, SandboxID: r.SandboxID, Conn: r.Conn,
		Kind: audit.Kind(r.Kind), Verdict: audit.Verdict(r.Verdict),
		Name: r.Name, Type: r.Type, Addr: r.Addr, Addrs: r.Addrs, Port: r.Port, UDP: r.UDP, Lane: audit.Lane(r.Lane),
		Rule: r.Rule, Reason: r.Reason, Remedy: r.Remedy, Error: r.Error,
		Process: audit.Process{PID: r.PID, Comm: r.Comm}, Container: r.Container,
		Method: r.Method, Path: r.Path, Status: r.Status, Credential: r.Credential, Count: r.Count, SSH: r.SSH.wire(),
	}
	if t := r.Traffic; t != nil {
		record.Traffic = &audit.Traffic{BytesOut: t.BytesOut, BytesIn: t.BytesIn, DurationMS: t.Duration.Milliseconds()}
	}
	return record
}
