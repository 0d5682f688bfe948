package supervisor

import (
	"sync"
	"time"

	"sbxd/internal/audit"
)

// journal puts a sandbox's decisions on record, without ever making the firewall wait.
type journal struct {
	s *sandbox

	mu      sync.Mutex
	notices audit.Notices
}

func openJournal(s *sandbox) (*journal, error) { return &journal{s: s}, nil }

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
	line := j.notices.Line(r)
	if line != "" {
		j.s.client.notice(line)
	}
	j.s.client.record(r)
	return line
}

// close returns when every record is stored. It is called before anyone hears of the sandbox's end.
func (j *journal) close() {}
