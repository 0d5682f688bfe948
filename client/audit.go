package client

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/audit"
)

// AuditOptions choose among a sandbox's records.
type AuditOptions struct {
	_ extensible
	// Denied yields only denials, and the records that say that others were lost.
	Denied bool
	// Follow goes on until the sandbox ends.
	Follow bool
}

// Audit yields a sandbox's records, oldest first, also after it is removed. The sandbox is the latest of that name, or
// an id. An error ends the sequence.
func (c *Client) Audit(ctx context.Context, sandbox string, options AuditOptions) iter.Seq2[Record, error] {
	if err := needName(sandbox); err != nil {
		return func(yield func(Record, error) bool) { yield(Record{}, err) }
	}
	request := &api.Audit{Target: api.Target{Sandbox: sandbox}, Denied: options.Denied, Follow: options.Follow}
	return stream(ctx, c, api.Request{Audit: request}, func(event api.Event) []Record {
		return convertOptional(event.Record, newRecord)
	})
}

// needName refuses an empty name, which in the protocol would ask about every sandbox.
func needName(sandbox string) error {
	if sandbox != "" {
		return nil
	}
	return withKind(ErrNoSandbox, api.CheckName("sandbox", sandbox))
}

// AuditLog describes one sandbox's records. Its JSON is that of `sbxd audit --json` without a name.
type AuditLog struct {
	_                  extensible
	Sandbox, SandboxID string
	UID                int
	Started            time.Time
	State              AuditState

	// The rest is empty in a log that an earlier release wrote.
	Project string
	// Command has *** in place of what may be a key, and is cut short if it is long.
	Command []string
	// ExitCode is nil until the command has ended, and if its supervisor died.
	ExitCode *int
	Cause    Cause
}

// AuditState says how far an audit log has come.
type AuditState string

// The states.
const (
	AuditRunning AuditState = "running"
	AuditEnded   AuditState = "ended"
	AuditCrashed AuditState = "crashed" // the supervisor died, so the last records may be missing
)

func newAuditLog(l audit.Log) AuditLog {
	return AuditLog{
		Sandbox: l.Sandbox, SandboxID: l.ID, UID: l.UID, Started: l.Started.Time, State: AuditState(l.State),
		Project: l.Project, Command: l.Command, ExitCode: l.Exit, Cause: Cause(l.Cause),
	}
}

// MarshalJSON implements [json.Marshaler].
func (l AuditLog) MarshalJSON() ([]byte, error) {
	return json.Marshal(audit.Log{
		Sandbox: l.Sandbox, ID: l.SandboxID, UID: l.UID, Started: audit.Time{Time: l.Started}, State: audit.State(l.State),
		Run: audit.Run{Project: l.Project, Command: l.Command, Exit: l.ExitCode, Cause: string(l.Cause)},
	})
}

// UnmarshalJSON implements [json.Unmarshaler].
func (l *AuditLog) UnmarshalJSON(data []byte) error { return unmarshalVia(data, l, newAuditLog) }

// AuditLogs lists the sandboxes that have records, oldest first.
func (c *Client) AuditLogs(ctx context.Context) ([]AuditLog, error) {
	return collect(ctx, c, api.Request{Audit: &api.Audit{}}, func(event api.Event) []AuditLog {
		return convertOptional(event.Activity, func(a api.Activity) AuditLog { return newAuditLog(a.Log) })
	})
}

// AuditSummary is a sandbox's records, added up by host.
type AuditSummary struct {
	Log   AuditLog
	Hosts []HostSummary // the busiest first
	// Lost counts the records that are missing.
	Lost uint64
	// Incomplete reports that the supervisor or a network worker died, so that an unknown number of records is missing too.
	Incomplete bool
	// Cause says, for people, which of them died last.
	Cause string
}

// HostSummary is what passed between a sandbox and one name or address. The sandbox chose Name and Programs.
type HostSummary struct {
	Name              string
	Ports             []uint16
	Programs          []string
	Connections       uint64
	BytesOut, BytesIn uint64
	Rule              string // the latest that allowed something
	Denials           uint64 // attempts, each of which may have several records
	LastDenial        Record
	// LookupError says why the latest lookup of an allowed name found no address. It is empty if it found one.
	LookupError string
}

// AuditSummary adds up a sandbox's records, and what its open connections have carried so far.
// The sandbox is named as for [Client.Audit].
func (c *Client) AuditSummary(ctx context.Context, sandbox string) (*AuditSummary, error) {
	if err := needName(sandbox); err != nil {
		return nil, err
	}
	var sum audit.Summary
	var log audit.Log
	request := api.Request{Audit: &api.Audit{Target: api.Target{Sandbox: sandbox}}}
	err := c.exchange(ctx, request, func(_ *api.Conn, event api.Event) error {
		if event.Activity != nil {
			log = event.Activity.Log
		} else if event.Record != nil {
			sum.Add(*event.Record)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if log.State == audit.Running {
		activity, err := c.Activity(ctx, fmt.Sprintf("%d/%s", log.UID, log.Sandbox), ActivityOptions{})
		if err != nil && ctx.Err() != nil { // otherwise, it has ended meanwhile
			return nil, err
		}
		for _, conn := range activity.Conns {
			sum.AddOpen(conn.wire())
		}
	}
	return &AuditSummary{
		Log: newAuditLog(log), Hosts: convertAll(sum.Hosts(), newHostSummary),
		Lost: sum.Lost, Incomplete: sum.Incomplete, Cause: sum.Cause,
	}, nil
}

func newHostSummary(h *audit.Host) HostSummary {
	return HostSummary{
		Name: h.Name, Ports: h.Ports, Programs: h.Programs, Connections: h.Connections,
		BytesOut: h.BytesOut, BytesIn: h.BytesIn, Rule: h.Rule, Denials: h.Refusals(), LastDenial: newRecord(h.Refusal),
		LookupError: h.LookupError,
	}
}
