package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"sbxd/bench/load"
)

// table is one kind of work, as each entrant did it. Ratios are to the first row.
type table struct {
	ID    string `json:"id"`
	Title string `json:"title"`
	Unit  string `json:"unit"`
	Per   string `json:"per,omitempty"`  // what CPU time is divided by
	Rate  bool   `json:"rate,omitempty"` // more is better
	Rows  []row  `json:"rows"`
}

// row has one element for each round in each of its lists.
type row struct {
	Name       string    `json:"name"`
	Values     []float64 `json:"values,omitempty"`
	OwnCPU     []float64 `json:"own_cpu_s,omitempty"`     // of the entrant's processes
	MachineCPU []float64 `json:"machine_cpu_s,omitempty"` // of everything: client, origin and kernel too
	Memory     float64   `json:"memory_mib,omitempty"`
	Err        string    `json:"error,omitempty"`
}

type work struct {
	table
	order load.Order
}

type entrant struct {
	name      string
	do        func(load.Order) (load.Score, error)
	processes func() []int // nil if none lasts
	err       error        // it could not be set up
}

// enter sets an entrant up. If that fails, its rows say so and the others go on.
func (b *bench) enter(name string, setUp func(*entrant) error) *entrant {
	e := &entrant{name: name, err: b.ctx.Err()}
	if e.err == nil {
		e.err = setUp(e)
	}
	return e
}

// compete interleaves the entrants, so that a slow spell of the machine hits all alike. Each round begins with another.
func (b *bench) compete(works []work, entrants ...*entrant) []table {
	tables := make([]table, len(works))
	for i, w := range works {
		tables[i] = w.table
		for _, e := range entrants {
			r := row{Name: e.name}
			if w.order.Duration = b.duration / 10; e.err != nil {
				r.Err = e.err.Error()
			} else if w.order.Op != "" {
				e.measure(w.order, &row{}) // to warm up; a failure will come again
			}
			tables[i].Rows = append(tables[i].Rows, r)
		}
	}
	for round := range b.rounds {
		begun := time.Now()
		for i, w := range works {
			w.order.Duration = b.duration
			for turn := range entrants {
				n := (round + turn) % len(entrants)
				if r := &tables[i].Rows[n]; r.Err == "" && b.ctx.Err() == nil {
					entrants[n].measure(w.order, r)
				}
			}
		}
		if !b.deadline.IsZero() && time.Since(begun) > time.Until(b.deadline) {
			break
		}
	}
	return tables
}

// briefly is compete for one work that may take only so much of its group's time.
func (b *bench) briefly(allowance time.Duration, w work, entrants ...*entrant) table {
	if whole := b.deadline; !whole.IsZero() {
		b.deadline = time.Now().Add(allowance)
		defer func() { b.deadline = whole }()
	}
	return b.compete([]work{w}, entrants...)[0]
}

func (e *entrant) measure(order load.Order, r *row) {
	var pids []int
	if e.processes != nil {
		pids = e.processes()
	}
	own, machine := cpuTime(pids), machineCPUTime()
	score, err := e.do(order)
	own, machine = cpuTime(pids)-own, machineCPUTime()-machine
	if err != nil {
		*r = row{Name: r.Name, Err: err.Error()}
		return
	}
	r.Values, r.MachineCPU = append(r.Values, score.Value), append(r.MachineCPU, machine.Seconds()/score.Units)
	if pids != nil {
		r.OwnCPU, r.Memory = append(r.OwnCPU, max(own, 0).Seconds()/score.Units), max(r.Memory, pss(pids)+bpfMemory(pids))
	}
}

func (t table) failures() (err error) {
	for _, r := range t.Rows {
		if r.Err != "" {
			err = errors.Join(err, fmt.Errorf("%s, %s: %s", t.ID, r.Name, r.Err))
		}
	}
	return err
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// against combines the rows round by round, and returns the median. It fails if either has no result.
func (r row) against(base row, combine func(value, base float64) float64) (float64, bool) {
	var combined []float64
	for i := range min(len(r.Values), len(base.Values)) {
		combined = append(combined, combine(r.Values[i], base.Values[i]))
	}
	if combined == nil {
		return 0, false
	}
	return median(combined), true
}

// interval returns the bounds between which the median of the rounds' ratios lies with 95% confidence. It is the sign
// test's, which assumes nothing of their distribution, and needs about ten rounds.
func (r row) interval(base row) (low, high float64, ok bool) {
	var ratios []float64
	for i := range min(len(r.Values), len(base.Values)) {
		ratios = append(ratios, r.Values[i]/base.Values[i])
	}
	n := float64(len(ratios))
	rank := int((n+1)/2 - 0.98*math.Sqrt(n))
	if slices.Sort(ratios); n < 10 {
		return 0, 0, false
	}
	return ratios[rank-1], ratios[len(ratios)-rank], true
}

func (r row) ratio(base row) (float64, bool) {
	return r.against(base, func(value, base float64) float64 { return value / base })
}
