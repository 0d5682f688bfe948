package supervisor

import (
	"log/slog"
	"sync"
	"time"

	"sbxd/internal/audit"
)

// journal puts a sandbox's decisions on record, without ever making the firewall wait.
type journal struct {
	s     *sandbox
	store *audit.Writer

	mu      sync.Mutex
	notices audit.Notices
	meter   audit.Meter

	counting sync.Mutex
	counted  audit.Totals // in the host's counters
}

func openJournal(s *sandbox) (*journal, error) {
	store, err := audit.Store{Dir: s.Paths.Audit(s.Caller.UID), Limit: s.admin.AuditSize}.Create(s.Run.Name, s.ID)
	if err != nil {
		return nil, err
	}
	return &journal{s: s, store: store}, nil
}

func (j Job) stamp(r audit.Record) audit.Record {
	r.V, r.Sandbox, r.SandboxID = audit.Version, j.Run.Name, j.ID
	if r.Time.IsZero() {
		r.Time.Time = time.Now()
	}
	return r
}

// record returns the notice that the record caused, or "".
func (j *journal) record(r audit.Record) string {
	r = j.s.stamp(r)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.store.Append(r)
	j.meter.Add(r)
	line := j.notices.Line(r)
	if line != "" {
		j.s.client.notice(line)
	}
	j.s.client.record(r)
	return line
}

// measure returns the totals, with what the open connections have carried, and the latest refusals.
// If metrics are on, it brings the host's counters up to date.
func (j *journal) measure(conns []audit.Record) (audit.Totals, []audit.Record) {
	j.counting.Lock()
	defer j.counting.Unlock()
	j.mu.Lock()
	totals, refused := j.meter.Totals(conns), j.meter.Refused()
	j.mu.Unlock()
	if j.s.admin.Metrics.IsValid() {
		if _, err := audit.Counters(j.s.Paths.Run()).Advance(j.counted, totals); err != nil {
			slog.Error("count for the metrics", "sandbox", j.s.Run.Name, "err", err)
		} else {
			j.counted = totals
		}
	}
	return totals, refused
}

// close returns when every record is stored. It is called before anyone hears of the sandbox's end.
func (j *journal) close() {
	j.measure(nil)
	end, client := j.store.Close, j.s.client
	if ran := client.process != nil || client.detached(); !ran {
		end = j.store.Discard
	}
	if err := end(); err != nil {
		client.notice("the audit may have lost records: " + err.Error())
	}
}
