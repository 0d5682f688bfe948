package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"sbxd/bench/load"
	"sbxd/internal/egress/networkworker"
)

const (
	manySandboxes   = 200
	manyConnections = 10_000
	manyRules       = 50_000
	manyNames       = 10_000
)

// idle starts sandboxes that wait, each with its client attached, under a service like an installed one.
func (s *site) idle(count int) error {
	if _, none := s.Service(); none != nil {
		if _, err := s.Serve(os.Stderr); err != nil {
			return err
		}
	}
	const atOnce = 4
	for ; count > 0; count -= atOnce {
		var waits []func() error
		for range min(count, atOnce) {
			wait, err := s.startIdle()
			if err != nil {
				return err
			}
			waits = append(waits, wait)
		}
		for _, wait := range waits {
			if err := wait(); err != nil {
				return err
			}
		}
	}
	return nil
}

// startIdle has the sandbox make one lookup, so that it has a network worker, as an agent that waits does.
func (s *site) startIdle() (wait func() error, err error) {
	cmd := s.Sbxd("run", "--workspace", "none", "--allow", allowRule, "--", "sh", "-c", "getent ahostsv4 "+load.Host+" && exec sleep infinity")
	ready, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	complaints, err := s.background(cmd.Cmd, cmd.Start)
	if err != nil {
		return nil, err
	}
	s.clients = append(s.clients, cmd.Process.Pid)
	return func() error {
		defer s.b.watch(cmd.Cmd)()
		if !bufio.NewScanner(ready).Scan() {
			return fmt.Errorf("a sandbox did not start: %s", complaints())
		}
		return nil
	}, nil
}

// idleTables divide the memory and the CPU time that sbxd takes on the site by the number of its sandboxes.
func (s *site) idleTables(id string, count int, err error) []table {
	t := table{ID: id, Title: fmt.Sprintf("Memory per idle sandbox, of %d", count), Unit: "MiB"}
	if err != nil {
		t.Rows = []row{{Name: sbxdName, Err: err.Error()}}
		return []table{t}
	}
	p := s.processes()
	all := slices.Concat(p.service, p.supervisors, p.workers, p.inits, p.clients)
	begun, before := time.Now(), cpuTime(all)
	time.Sleep(3 * time.Second)
	share := (cpuTime(all) - before).Seconds() / time.Since(begun).Seconds() / float64(count)
	cpu := table{
		ID: id + "-cpu", Title: fmt.Sprintf("CPU time per idle sandbox, of %d", count), Unit: "% of a core",
		Rows: []row{{Name: sbxdName, Values: []float64{100 * share}}},
	}
	t.Rows = []row{{Name: sbxdName, Values: []float64{0}}}
	for _, part := range []struct {
		name string
		size float64
	}{
		{"supervisor", pss(p.supervisors)}, {"network worker", pss(p.workers)},
		{"attached client", pss(p.clients)}, {"init", pss(p.inits)},
		{"share of the service", pss(p.service)}, {"BPF maps and programs", bpfMemory(p.supervisors)},
	} {
		if part.size == 0 {
			continue
		}
		t.Rows[0].Values[0] += part.size / float64(count)
		t.Rows = append(t.Rows, row{Name: "of which " + part.name, Values: []float64{part.size / float64(count)}})
	}
	return []table{t, cpu}
}

func (b *bench) memory() []table {
	const count = manySandboxes / 10
	s, err := b.newSite()
	if err == nil {
		_, err = s.Serve(os.Stderr)
	}
	for i := 0; i < count && err == nil; i++ {
		name := strconv.Itoa(i)
		err = errors.Join(s.run(s.Sbxd("run", "-d", "--name", name, "--workspace", "none", "--allow", allowRule, "sleep", "infinity")),
			s.run(s.Sbxd("exec", name, "getent", "ahostsv4", load.Host)))
	}
	time.Sleep(2 * time.Second)
	early := s.idleTables("memory-early", count, err)[0]
	early.Title = "Memory per sandbox just after a lookup, of 20"
	time.Sleep(networkworker.IdleTime - 3*time.Second)
	return append(s.idleTables("memory", count, err), early)
}

func (s *site) manyRules() ([]string, error) {
	var rules strings.Builder
	for n := range manyRules - 1 { // the origin has the last
		fmt.Fprintf(&rules, "%ssite%d.example%d.test\n", []string{"", "*.", "."}[n%3], n, n%100)
	}
	return []string{"--allow-file", s.path("rules")}, s.write("rules", rules.String())
}

func (b *bench) scale() []table {
	// Sandboxes load the whole kernel, so the start beside many cannot be interleaved with the start beside one.
	start := starting
	start.ID, start.Title = "scale-start", "At scale: start to exit of `true`"
	starts := b.briefly(15*time.Second, start, b.starter(aloneName, nil))

	var crowded *site
	crowd := b.onWebSite(crowdName, func(s *site, e *entrant) error {
		crowded = s
		return s.idle(manySandboxes)
	})
	idle := crowded.idleTables("scale-memory", manySandboxes, crowd.err)
	if crowd.err == nil {
		crowd.do = crowded.starts()
	}
	starts.Rows = append(starts.Rows, b.briefly(8*time.Second, start, crowd).Rows...)
	if crowd.err == nil {
		crowd.err = crowded.sandboxed(crowd)
		crowd.processes = nil // most of them have no part in the traffic
	}

	loaded := func(name string, order load.Order) *entrant {
		return b.onWebSite(name, func(s *site, e *entrant) error {
			if err := s.sandboxed(e, "--allow", "*."+load.Zone); err != nil {
				return err
			}
			_, err := e.do(order)
			return err
		})
	}
	holder := loaded("10,000 open connections", load.Order{Op: load.Hold, Count: manyConnections})
	works := []work{latency, connections}
	for i, w := range works {
		works[i].ID, works[i].Title = "scale-"+w.ID, "At scale: "+strings.ToLower(w.Title[:1])+w.Title[1:]
	}
	traffic := b.compete(works, loaded(aloneName, load.Order{Op: load.Refused}), holder, crowd,
		b.onWebSite(manyRulesName, func(s *site, e *entrant) error {
			flags, err := s.manyRules()
			return errors.Join(err, s.sandboxed(e, flags...))
		}),
		loaded("10,000 names", load.Order{Op: load.Lookup, Count: manyNames}))
	if holder.err == nil {
		if _, err := holder.do(load.Order{Op: load.Held}); err != nil {
			traffic[0].Rows[1] = row{Name: holder.name, Err: "a connection was lost: " + err.Error()}
		}
	}
	return slices.Concat(traffic, []table{starts}, idle)
}
