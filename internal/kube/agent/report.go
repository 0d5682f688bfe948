package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/kube/cluster"
)

// reporter turns a pod's audit into lines of output, Events and metrics.
type reporter struct {
	progress
	to  *agent
	dir string

	warning sync.Mutex
	limits  map[eventReason]*rate.Limiter // apart, so that refusals cannot crowd out the news of a failure
	warned  map[string]time.Time          // by message
}

// eventReason is the reason of an Event.
type eventReason string

const (
	egressDenied eventReason = "EgressDenied"
	policyFailed eventReason = "PolicyFailed"
	guardFailed  eventReason = "GuardFailed"
)

// progress is saved, so that the next agent goes on where this one has stopped.
type progress struct {
	V       int         `json:"v"`
	Pod     cluster.Pod `json:"pod"`
	Policy  string      `json:"policy"`
	Guard   string      `json:"guard"`
	Printed time.Time   `json:"printed"` // the time of the latest record
	Same    int         `json:"same"`    // how many were printed since the first with that time
}

func (a *agent) newReporter(id string, p progress) *reporter {
	r := &reporter{progress: p, to: a, dir: filepath.Join(a.podsDir(), id), limits: map[eventReason]*rate.Limiter{}, warned: map[string]time.Time{}}
	if text, err := os.ReadFile(r.file()); err == nil {
		_ = json.Unmarshal(text, &r.progress) // without it, records are printed again
	}
	return r
}

func (r *reporter) file() string { return filepath.Join(r.dir, "progress.json") }

func (r *reporter) save() {
	r.V = 1
	text, _ := json.Marshal(r.progress) // it always can be
	if err := os.WriteFile(r.file(), text, 0o600); err != nil {
		slog.Error("note how far the audit is printed", "err", err)
	}
}

// resume prints what is left of the last guard's records.
func (r *reporter) resume(ctx context.Context) {
	if r.Guard != "" {
		r.read(ctx, false)
	}
}

// follow returns when the guard ends. It calls tick every few seconds.
func (r *reporter) follow(ctx context.Context, guard string, tick func()) {
	if guard != r.Guard {
		r.Guard, r.Printed, r.Same = guard, time.Time{}, 0
		r.save()
	}
	ctx, cancel := context.WithCancel(ctx)
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for ; ctx.Err() == nil; signal(nil).await(ctx, 2*time.Second) {
			tick()
		}
	})
	r.read(ctx, true)
	cancel()
	ticking.Wait()
}

// read prints the records that have not been. If the agent is killed, those of the last second are printed twice.
func (r *reporter) read(ctx context.Context, follow bool) {
	defer r.save()
	resumeAt, skip, saved := r.Printed, r.Same, time.Time{}
	reached := false
	err := r.to.service.each(ctx, api.Request{Audit: &api.Audit{Target: api.Target{Sandbox: r.Guard}, Follow: follow}}, nil, func(event api.Event) {
		if event.Record == nil {
			return
		}
		at := event.Record.Time.Time
		if reached = reached || !at.Before(resumeAt); !reached {
			return
		} else if skip > 0 && !at.After(resumeAt) {
			skip--
			return
		}
		if skip = 0; at.After(r.Printed) {
			r.Printed, r.Same = at, 0
		}
		r.Same++
		if r.report(*event.Record); time.Since(saved) > time.Second {
			r.save()
			saved = time.Now()
		}
	})
	if err != nil && ctx.Err() == nil {
		slog.Error("read a pod's audit", "pod", r.Pod.Name, "err", err)
	}
}

func (r *reporter) report(record audit.Record) {
	if record.Refusal() {
		r.warn(egressDenied, strings.TrimPrefix(fmt.Sprintf("%s: blocked %s (%s)", record.Container, record.Subject(), record.Why()), ": "))
	}
	r.to.metrics.count(r.Pod.Namespace, record)
	fields, err := json.Marshal(record)
	if err != nil {
		return
	}
	r.to.printing.Lock()
	defer r.to.printing.Unlock()
	// Kubernetes allows only plain characters in these, for which Go's quotes are JSON's.
	fmt.Fprintf(r.to.output, `{"namespace":%q,"pod":%q,"policy":%q,%s`+"\n", r.Pod.Namespace, r.Pod.Name, r.Policy, fields[1:])
}

// warn records an Event, unless the same was recorded lately, or the pod or the node has had too many.
func (r *reporter) warn(reason eventReason, message string) {
	const most, quiet = 256, 10 * time.Minute
	r.warning.Lock()
	defer r.warning.Unlock()
	if r.limits[reason] == nil {
		r.limits[reason] = rate.NewLimiter(rate.Every(time.Minute), 10)
	}
	if time.Since(r.warned[message]) < quiet || !r.limits[reason].Allow() || !r.to.events.Allow() {
		return
	}
	if len(r.warned) >= most {
		clear(r.warned)
	}
	r.warned[message] = time.Now()
	go func(ctx context.Context, pod cluster.Pod) {
		if err := r.to.cluster.Warn(ctx, r.to.Node, pod, string(reason), message); err != nil && ctx.Err() == nil {
			slog.Warn("record an Event", "pod", pod.Name, "event", message, "err", err)
		}
	}(r.to.ctx, r.Pod)
}
