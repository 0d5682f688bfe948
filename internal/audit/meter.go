package audit

import (
	"maps"
	"slices"
)

// Totals count a sandbox's records since its start. None ever goes down.
type Totals struct {
	Lookups     Tally  `json:"lookups"`
	Connections Tally  `json:"connections"`
	Requests    Tally  `json:"requests"`
	BytesOut    uint64 `json:"bytes_out"`
	BytesIn     uint64 `json:"bytes_in"`
	Lost        uint64 `json:"lost"`
}

// Tally counts verdicts.
type Tally struct {
	Allowed uint64 `json:"allowed"`
	Denied  uint64 `json:"denied"`
}

// Meter keeps a running sandbox's totals and latest refusals, in bounded memory. The zero value is ready for use.
type Meter struct {
	totals  Totals
	open    map[uint64]Traffic // what has been counted of each open connection
	refused map[string]Record  // the latest for each subject
}

const (
	maxOpen    = 1 << 16 // more than both lanes can hold: the rest lost their last record
	maxRefused = 50
)

// Add counts a record.
func (m *Meter) Add(r Record) {
	if m.open == nil {
		m.open, m.refused = map[uint64]Traffic{}, map[string]Record{}
	}
	switch r.Kind {
	case DNS:
		m.totals.Lookups.add(r)
	case HTTP:
		m.totals.Requests.add(r)
	case Lost:
		m.totals.Lost += r.Count
	case Open:
		if len(m.open) >= maxOpen {
			clear(m.open)
		}
		m.open[r.Conn] = Traffic{}
		m.totals.Connections.add(r)
	case Connect:
		if _, wasOpen := m.open[r.Conn]; r.Verdict == Deny {
			m.totals.Connections.add(r)
		} else if !wasOpen { // its opening was lost
			m.Add(Record{Kind: Open, Verdict: Allow, Conn: r.Conn})
		}
		m.observe(r)
		delete(m.open, r.Conn)
	}
	if r.Refusal() {
		if m.refused[r.Subject()] = r; len(m.refused) > 2*maxRefused {
			oldest := m.Refused()[maxRefused-1].Time.Time
			maps.DeleteFunc(m.refused, func(_ string, r Record) bool { return !r.Time.After(oldest) })
		}
	}
}

func (t *Tally) add(r Record) {
	if r.Verdict == Allow {
		t.Allowed++
	} else if r.Refusal() {
		t.Denied++
	}
}

func (m *Meter) observe(r Record) {
	counted, open := m.open[r.Conn]
	if !open || r.Traffic == nil {
		return
	}
	now := Traffic{BytesOut: max(r.BytesOut, counted.BytesOut), BytesIn: max(r.BytesIn, counted.BytesIn)}
	m.totals.BytesOut += now.BytesOut - counted.BytesOut
	m.totals.BytesIn += now.BytesIn - counted.BytesIn
	m.open[r.Conn] = now
}

// Totals returns the totals, with what these open connections have carried so far.
func (m *Meter) Totals(conns []Record) Totals {
	for _, conn := range conns {
		m.observe(conn)
	}
	return m.totals
}

// Refused returns the latest refusal of each of the latest subjects, newest first.
func (m *Meter) Refused() []Record {
	all := slices.SortedFunc(maps.Values(m.refused), func(a, b Record) int { return b.Time.Compare(a.Time.Time) })
	return all[:min(len(all), maxRefused)]
}
