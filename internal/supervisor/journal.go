package supervisor

import (
	"sync"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/audit"
)

// maxBacklog bounds the events that wait for a client that is slow or stopped. Refusals may take half of it.
const maxBacklog = 1 << 16

// journal sends records and notices to the client, without ever making the firewall wait for it.
type journal struct {
	client      *api.Conn
	name, id    string
	sendRecords bool
	logDenied   func(string)
	wake        chan struct{}
	sent        chan struct{}

	mu      sync.Mutex
	backlog []api.Event
	notices audit.Notices
	lost    uint64
}

func newJournal(client *api.Conn, job Job, logDenied func(string)) *journal {
	j := &journal{
		client: client, name: job.Run.Name, id: job.ID, sendRecords: job.Run.Records, logDenied: logDenied,
		wake: make(chan struct{}, 1), sent: make(chan struct{}),
	}
	go j.send()
	return j
}

func (j *journal) stamp(r audit.Record) *audit.Record {
	r.V, r.Sandbox, r.SandboxID = audit.Version, j.name, j.id
	if r.Time.IsZero() {
		r.Time.Time = time.Now()
	}
	return &r
}

func (j *journal) record(r audit.Record) {
	stamped := j.stamp(r)
	j.mu.Lock()
	defer j.mu.Unlock()
	if line := j.notices.Line(*stamped); line != "" {
		j.logDenied(line)
		j.add(api.Event{Notice: line})
	}
	switch {
	case !j.sendRecords:
	case len(j.backlog) >= maxBacklog || len(j.backlog) >= maxBacklog/2 && r.Verdict == audit.Deny:
		j.lost += max(r.Count, 1)
	default:
		j.add(api.Event{Record: stamped})
	}
}

func (j *journal) notice(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.add(api.Event{Notice: line})
}

// add needs j.mu.
func (j *journal) add(event api.Event) {
	j.backlog = append(j.backlog, event)
	select {
	case j.wake <- struct{}{}:
	default:
	}
}

// finish sends the last event, after all others.
func (j *journal) finish(last api.Event) {
	j.mu.Lock()
	j.add(last)
	j.mu.Unlock()
	<-j.sent
}

func (j *journal) send() {
	defer close(j.sent)
	for range j.wake {
		j.mu.Lock()
		events := j.backlog
		if j.lost > 0 {
			events = append([]api.Event{{Record: j.stamp(audit.Record{Kind: audit.Lost, Count: j.lost})}}, events...)
		}
		j.backlog, j.lost = nil, 0
		j.mu.Unlock()
		for _, event := range events {
			_ = api.Send(j.client, event) // the sandbox ends when its client is gone
			if event.Exit != nil || event.Error != "" {
				return
			}
		}
	}
}
