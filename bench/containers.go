package main

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"sbxd/bench/load"
	"sbxd/internal/lab"
)

const plainRuncName = "plain runc"

// containers compares the same container of Podman's under two runtimes.
func (b *bench) containers() []table {
	bulk := work{table{ID: "container-bulk", Title: "Allowed TLS from a container, bulk", Unit: "MiB/s", Per: "GiB", Rate: true}, load.Order{Op: load.Bulk}}
	connect, start := connections, starting
	connect.ID, connect.Title = "container-connect", "New TLS connections from a container"
	start.ID, start.Title = "container-start", "`podman run` of `true`"
	plain, plainStarts := b.container(plainRuncName, "runc")
	guarded, guardedStarts := b.container(sbxdName, lab.EngineRuntime)
	starts := b.briefly(15*time.Second, start, plainStarts, guardedStarts)
	return append(b.inShortRounds([]work{bulk, connect}, plain, guarded), starts)
}

func (b *bench) container(name, runtime string) (traffic, starts *entrant) {
	starts = &entrant{name: name}
	traffic = b.onWebSite(name, func(s *site, e *entrant) error {
		cgroup, err := s.ForEngines()
		if err != nil {
			return err
		}
		run := func(args ...string) *lab.Cmd {
			return s.podman(runtime, cgroup, append([]string{"--annotation", "sbxd.policy=bench"}, args...)...)
		}
		if _, err := s.Serve(os.Stderr); err != nil {
			return err
		}
		if err := errors.Join(s.importImage(), s.run(s.Sbxd("policy", "set", "bench", "--allow", allowRule))); err != nil {
			return err
		}
		b.later(func() error { return s.run(s.podmanCommand(runtime, "rm", "-af", "-t0")) })
		starts.do = s.timed(2, func() *lab.Cmd { return run(podmanImage, "/bin/true") }, nil)
		flags := []string{"-i", "-e", "BENCH_CA", "-v", s.program() + ":/bench:ro"}
		libraries, _ := filepath.Glob("/lib*") // the pattern is valid
		for _, dir := range libraries {
			flags = append(flags, "-v", dir+":"+dir+":ro")
		}
		err = s.startClient(e, run(append(flags, podmanImage, "/bench", "client")...))
		if err == nil && name == sbxdName {
			_, err = e.do(load.Order{Op: load.Refused})
		}
		return err
	})
	starts.err = traffic.err
	return traffic, starts
}
