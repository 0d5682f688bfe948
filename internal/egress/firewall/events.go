package firewall

import (
	"errors"
	"io"
	"log/slog"
	"sync"

	"sbxd/bpf"
	"sbxd/internal/audit"
	"sbxd/internal/egress/relay"
	"sbxd/internal/policy"
)

// reporter turns the kernel's events into audit records.
type reporter struct {
	f    *Firewall
	done chan struct{}

	mu     sync.Mutex
	opened map[uint64]relay.Route // why each open connection was allowed, since its rule may go before it ends
	lost   uint64
}

func startReporter(f *Firewall) *reporter {
	r := &reporter{f: f, done: make(chan struct{}), opened: map[uint64]relay.Route{}}
	go func() {
		defer close(r.done)
		for {
			event, err := f.datapath.NextEvent()
			if err != nil {
				if !errors.Is(err, io.EOF) {
					slog.Error("the audit has stopped", "err", err)
				}
				return
			}
			r.report(event)
		}
	}()
	return r
}

// decideConn decides on a connection of the kernel lane.
func (f *Firewall) decideConn(c bpf.Conn) relay.Route {
	s := opaqueService(c.Remote)
	if c.Name != "" {
		s.Scheme = policy.HTTPS
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if name := string(f.synthetic.name(c.Remote.Addr(), c.Process.PID)); name != "" {
		return relay.Route{Name: name, Verdict: f.whyNot(name, s)}
	}
	route := f.decide(c.Remote.Addr(), s, c.Name)
	if !route.Allow && c.Name == "" && f.grants.lane(f.policy, c.Remote) == bpf.TLS {
		s.Scheme = policy.HTTPS // it has sent no hello, so far
		return f.decide(c.Remote.Addr(), s, "")
	}
	return route
}

func (r *reporter) report(e bpf.Event) {
	if e.Reason == bpf.NotAdmitted {
		select {
		case r.f.adopted.refused <- e.Conn:
		default: // in a flood, nobody is looked up
			r.f.recordCaller(e.Conn)
		}
		return
	}
	r.mu.Lock()
	route, known := r.opened[e.Conn.ID]
	delete(r.opened, e.Conn.ID)
	r.mu.Unlock()
	if !known || e.Kind == bpf.Refused {
		route = r.f.decideConn(e.Conn)
	}
	if e.Kind != bpf.Refused {
		route.Verdict = policy.Verdict{Allow: true, Rule: route.Rule}
	} else if route.Allow && e.Reason == bpf.NoGrant && e.Conn.Remote.Protocol == bpf.UDP {
		route.Verdict = policy.Verdict{Reason: noUDP}
	} else if route.Allow || e.Reason != bpf.NoGrant && e.Reason != bpf.WrongName {
		route.Verdict = policy.Verdict{Reason: policy.Reason(e.Reason.String())}
		if e.Reason != bpf.NoGrant {
			route.Name = e.Conn.Name
		}
	}
	if e.Kind == bpf.Opened {
		r.mu.Lock()
		const most = 1 << 16 // twice the kernel's table: the rest lost their last event
		if len(r.opened) >= most {
			clear(r.opened)
		}
		r.opened[e.Conn.ID] = route
		r.mu.Unlock()
	}
	r.record(e.Kind == bpf.Opened, e.Conn, route)
}

// routeOf returns why a connection was allowed, once its opening is on record.
func (r *reporter) routeOf(id uint64) (relay.Route, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	route, known := r.opened[id]
	return route, known
}

// cut puts a connection on record that a new rule has ended.
func (r *reporter) cut(last bpf.Conn, route relay.Route) {
	r.mu.Lock()
	delete(r.opened, last.ID)
	r.mu.Unlock()
	r.record(false, last, route)
}

func kernelRecord(c bpf.Conn, route relay.Route) audit.Record {
	return audit.Record{
		Time: audit.Time{Time: c.Last}, Kind: audit.Connect, Conn: c.ID, Process: audit.Process(c.Process), Lane: audit.Kernel,
		Name: route.Name, Addr: c.Remote.Addr(), Port: c.Remote.Port(), UDP: c.Remote.Protocol == bpf.UDP,
	}.WithVerdict(route.Verdict)
}

func (r *reporter) record(opening bool, c bpf.Conn, route relay.Route) {
	record := kernelRecord(c, route)
	if opening {
		record.Kind = audit.Open
	} else if route.Allow || c.BytesOut+c.BytesIn > 0 {
		record.Traffic = &audit.Traffic{BytesOut: c.BytesOut, BytesIn: c.BytesIn, DurationMS: c.Last.Sub(c.First).Milliseconds()}
	}
	r.f.config.Record(r.f.NameRefusal(record))
}

// end takes a flow from the kernel and puts it on record.
func (r *reporter) end(flow bpf.Flow) {
	if last, ok := r.f.datapath.EndFlow(flow); ok {
		r.report(bpf.Event{Kind: bpf.Ended, Conn: last})
	}
}

func (r *reporter) reportLost() error {
	total, err := r.f.datapath.LostEvents()
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil && total > r.lost {
		r.f.config.Record(audit.Record{Kind: audit.Lost, Count: total - r.lost})
		r.lost = total
	}
	return err
}

func (r *reporter) stop() error {
	// The flows are taken first, so that the kernel has no more to say, and recorded last, after their openings.
	flows, err := r.f.datapath.Flows()
	var left []bpf.Conn
	for _, flow := range flows {
		if last, ok := r.f.datapath.EndFlow(flow); ok {
			left = append(left, last)
		}
	}
	if err := r.f.datapath.StopEvents(); err != nil {
		return err
	}
	<-r.done
	for _, last := range left {
		r.report(bpf.Event{Kind: bpf.Ended, Conn: last})
	}
	return errors.Join(err, r.reportLost())
}
