package guard

import (
	"log/slog"
	"sync"

	"sbxd/internal/audit"
	"sbxd/internal/policy"
)

// journal puts a sandbox's decisions on record, without ever making the firewall wait.
type journal struct {
	config Config
	store  *audit.Writer

	mu      sync.Mutex
	quiet   policy.QuietTargets
	notices audit.Notices
	meter   audit.Meter

	counting sync.Mutex
	counted  audit.Totals // in the host's counters
}

func openJournal(c Config) (*journal, error) {
	quiet, err := policy.ParseQuiet(c.Quiet...)
	if err != nil {
		return nil, err
	}
	store, err := audit.Store{Dir: c.Paths.Audit(c.Caller.UID), Limit: c.Admin.AuditSize}.Create(c.Name, c.ID)
	if err != nil {
		return nil, err
	}
	return &journal{config: c, store: store, quiet: quiet}, nil
}

func (j *journal) setQuiet(targets []string) error {
	quiet, err := policy.ParseQuiet(targets...)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.quiet = quiet
	return err
}

// record returns the notice that the record caused, or "".
func (j *journal) record(r audit.Record) string {
	r = r.From(j.config.Name, j.config.ID)
	if j.config.ContainerOf != nil {
		r.Container = j.config.ContainerOf(r.Process)
	}
	r.Cgroup = 0
	j.mu.Lock()
	defer j.mu.Unlock()
	j.store.Append(r)
	j.meter.Add(r)
	var line string
	if !isQuiet(j.quiet, j.config.OnDeny, r) {
		line = j.notices.Line(r)
	}
	if line != "" {
		j.config.Notice(line)
	}
	j.config.Record(r)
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
	if j.config.Admin.Metrics.IsValid() {
		if _, err := audit.Counters(j.config.Paths.Run()).Advance(j.counted, totals); err != nil {
			slog.Error("count for the metrics", "sandbox", j.config.Name, "err", err)
		} else {
			j.counted = totals
		}
	}
	return totals, refused
}

func (j *journal) close(ran bool) {
	j.measure(nil)
	end := j.store.Close
	if !ran {
		end = j.store.Discard
	}
	if err := end(); err != nil {
		j.config.Notice("the audit may have lost records: " + err.Error())
	}
}

// Record adds to the audit log what left the sandbox by another way than its network.
func (g *Guard) Record(r audit.Record) { g.journal.record(r) }

// RecordRun stores in the audit log what the sandbox runs, and later how that ended. Keys are masked in the command.
func (g *Guard) RecordRun(run audit.Run) {
	run.Command = audit.MaskCommand(run.Command, g.keys.FirstValues())
	if err := g.journal.store.SetRun(run); err != nil {
		g.config.Notice("the audit lacks the command and its status: " + err.Error())
	}
}
