package firewall

import (
	"log/slog"
	"slices"
	"time"

	"sbxd/bpf"
	"sbxd/internal/audit"
	"sbxd/internal/egress/relay"
	"sbxd/internal/policy"
)

// Conns returns the kernel lane's open connections, as `open` records with their traffic so far. Time is when each began.
func (f *Firewall) Conns() (conns []audit.Record) {
	flows, err := f.datapath.Flows()
	if err != nil {
		slog.Error("list the connections", "err", err)
	}
	for _, flow := range flows {
		if flow.Orphaned && (flow.Flushed || !flow.Answered) {
			continue // closed, and yet to be swept
		}
		route, known := f.events.routeOf(flow.ID)
		if !known {
			route = f.decideFlow(flow)
		}
		record := kernelRecord(flow.Conn, relay.Route{Name: route.Name, Verdict: policy.Verdict{Allow: true, Rule: route.Rule}})
		record.Kind, record.Time.Time = audit.Open, flow.First
		record.Traffic = &audit.Traffic{BytesOut: flow.BytesOut, BytesIn: flow.BytesIn, DurationMS: time.Since(flow.First).Milliseconds()}
		conns = append(conns, record)
	}
	return conns
}

// decideFlow decides on a connection that the gate has let through, as the gate has treated it.
func (f *Firewall) decideFlow(flow bpf.Flow) relay.Route {
	s, name := opaqueService(flow.Remote), flow.Name
	if name != "" || flow.Lane == bpf.TLS {
		s.Scheme = policy.HTTPS
	}
	if opened, known := f.events.routeOf(flow.ID); known && name == "" && flow.Lane != bpf.TLS {
		name = opened.Name // the name that the user has seen it under
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.decide(flow.Remote.Addr(), s, name)
}

// cutForbidden ends the kernel lane's connections that the policy no longer lets pass unread.
func (f *Firewall) cutForbidden() error {
	flows, err := f.datapath.Flows()
	for _, flow := range flows {
		route := f.decideFlow(flow)
		// One that is still pending, or has an address rule, is let in or kept out by the gate.
		if route.Allow && route.Inspect && !flow.Pending && flow.Lane != bpf.Any {
			route.Verdict = policy.Verdict{Reason: relay.MustInspect}
		}
		if !route.Allow {
			f.cut(flow, route)
		}
	}
	return err
}

// cut ends a flow, and records the route's verdict as the reason.
func (f *Firewall) cut(flow bpf.Flow, route relay.Route) {
	last, ok := f.datapath.EndFlow(flow)
	if !ok {
		return
	}
	f.events.cut(last, route)
	switch {
	case flow.Remote.Protocol != bpf.TCP:
	case f.config.Forwarded:
		_ = f.reset(flow) // if that fails, the gate resets its next packet
	default:
		f.sockets.abort(flow.Local, flow.Remote.AddrPort)
	}
}

// Uploading reports whether a server has yet to acknowledge the end of what the workload sent in the kernel lane.
func (f *Firewall) Uploading() bool {
	flows, _ := f.datapath.Flows() // if they cannot be read, there is nothing to wait for
	return slices.ContainsFunc(flows, func(flow bpf.Flow) bool { return flow.Answered && !flow.Flushed })
}
