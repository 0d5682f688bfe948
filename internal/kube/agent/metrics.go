package agent

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"sbxd/internal/audit"
)

// metrics have no label that a workload chooses.
type metrics struct{ decisions, bytes *prometheus.CounterVec }

func (m *metrics) count(namespace string, r audit.Record) {
	if r.Verdict != "" && r.Kind != audit.Policy {
		m.decisions.WithLabelValues(namespace, string(r.Kind), string(r.Verdict)).Add(float64(max(r.Count, 1)))
	}
	if r.Traffic != nil && r.Kind == audit.Connect {
		m.bytes.WithLabelValues(namespace, "out").Add(float64(r.BytesOut))
		m.bytes.WithLabelValues(namespace, "in").Add(float64(r.BytesIn))
	}
}

// podState is a label of sbxd_pods.
type podState string

const (
	podGuarded podState = "guarded"
	podClosed  podState = "closed"
	podOpen    podState = "open"
)

func stateAfter(failure error) podState {
	switch {
	case failure == nil:
		return podGuarded
	case errors.Is(failure, errOpen):
		return podOpen
	}
	return podClosed
}

func (a *agent) countPods(state podState) (n float64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range a.pods {
		p.state.Lock()
		if stateAfter(p.failure) == state {
			n++
		}
		p.state.Unlock()
	}
	return n
}

// serveMetrics also serves /ready. An agent stays ready while it restores its node, since the uninstaller waits for that.
func (a *agent) serveMetrics() (stop func(), err error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	a.metrics = &metrics{
		with.NewCounterVec(prometheus.CounterOpts{Name: "sbxd_decisions_total", Help: "Lookups, connections and requests."}, []string{"namespace", "kind", "verdict"}),
		with.NewCounterVec(prometheus.CounterOpts{Name: "sbxd_pod_bytes_total", Help: "Payload of connections that have ended."}, []string{"namespace", "direction"}),
	}
	for _, state := range []podState{podGuarded, podClosed, podOpen} {
		with.NewGaugeFunc(prometheus.GaugeOpts{Name: "sbxd_pods", Help: "Labelled pods.", ConstLabels: prometheus.Labels{"state": string(state)}},
			func() float64 { return a.countPods(state) })
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "sbxd_watched_policies", Help: "Policies that the node's pods use."}, func() float64 {
		a.policies.mu.Lock()
		defer a.policies.mu.Unlock()
		return float64(len(a.policies.followed))
	})
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if ready := a.chained.Load() && a.connected.Load(); !ready && !a.restoring.Load() {
			http.Error(w, fmt.Sprintf("in the CNI chain: %t; connected to NRI: %t", a.chained.Load(), a.connected.Load()), http.StatusServiceUnavailable)
		}
	})
	listener, err := net.Listen("tcp", a.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; set the chart's port to a free one", err)
	}
	server := &http.Server{Handler: mux, ReadTimeout: 30 * time.Second, WriteTimeout: 30 * time.Second}
	go server.Serve(listener) //nolint:errcheck // It ends only when it is closed.
	return func() { server.Close() }, nil
}
