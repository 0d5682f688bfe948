package main

import (
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"sbxd/bench/load"
	"sbxd/internal/lab"
)

var (
	bulk        = work{table{ID: "bulk", Title: "Allowed TLS, bulk", Unit: "MiB/s", Per: "GiB", Rate: true}, load.Order{Op: load.Bulk}}
	connections = work{table{ID: "connect", Title: "New TLS connections", Unit: "connections/s", Per: "connection", Rate: true}, load.Order{Op: load.Connect}}
	latency     = work{table{ID: "latency", Title: "Request latency, p50", Unit: "µs", Per: "request"}, load.Order{Op: load.Latency}}
)

func (b *bench) allow() []table {
	return b.compete([]work{bulk, connections, latency}, b.plain(), b.sandbox(),
		b.proxy("HAProxy", haproxy, "haproxy-splice.cfg"), b.proxy("nginx", nginx, "nginx-stream.conf"), b.proxy("Squid", squid, "squid-splice.conf"))
}

// paired has many short rounds of two entrants, to tell a gap of a few percent from the noise.
func (b *bench) paired() []table {
	works := []work{bulk, connections}
	for i, w := range works {
		works[i].ID, works[i].Title = "paired-"+w.ID, w.Title+", in short rounds"
	}
	return b.inShortRounds(works, b.plain(), b.sandbox())
}

func (b *bench) inShortRounds(works []work, entrants ...*entrant) []table {
	defer func(rounds int, duration time.Duration) { b.rounds, b.duration = rounds, duration }(b.rounds, b.duration)
	b.rounds, b.duration = b.rounds*20, b.duration/5
	return b.compete(works, entrants...)
}

func (b *bench) inject() []table {
	return b.compete([]work{
		{table{ID: "inject-requests", Title: "Injected requests", Unit: "requests/s", Per: "request", Rate: true}, load.Order{Op: load.Requests, Keyed: true}},
		{table{ID: "inject-latency", Title: "Injected request latency, p50", Unit: "µs", Per: "request"}, load.Order{Op: load.Latency, Keyed: true}},
		{table{ID: "inject-bulk", Title: "Injected bulk", Unit: "MiB/s", Per: "GiB", Rate: true}, load.Order{Op: load.Bulk, Keyed: true}},
	}, b.plain(), b.sandbox("--secret", "BENCH_KEY@"+allowRule),
		b.proxy("HAProxy", haproxy, "haproxy-inject.cfg"), b.proxy("nginx", nginx, "nginx-inject.conf"), b.proxy("Squid", squid, "squid-bump.conf"))
}

func (b *bench) lookup() []table {
	lookups := work{table{ID: "lookup", Title: "Lookup of a new name, p50", Unit: "µs", Per: "lookup"}, load.Order{Op: load.Lookup, Count: 1000}}
	return b.compete([]work{lookups}, b.plain(), b.sandbox("--allow", "*."+load.Zone))
}

// onWebSite is enter, with a new site.
func (b *bench) onWebSite(name string, setUp func(*site, *entrant) error) *entrant {
	return b.enter(name, func(e *entrant) error {
		s, err := b.newWebSite()
		if err != nil {
			return err
		}
		return setUp(s, e)
	})
}

func (b *bench) plain() *entrant {
	return b.onWebSite(plainName, func(s *site, e *entrant) error { return s.routed(e, load.Key, "") })
}

func (b *bench) sandbox(flags ...string) *entrant {
	return b.onWebSite(sbxdName, func(s *site, e *entrant) error { return s.sandboxed(e, flags...) })
}

//go:embed peers
var configurations embed.FS

// daemon is a proxy's Debian package, and its command line up to the configuration file.
type daemon struct {
	pkg, command string
	helpers      []string // copied to the site, since the user who runs them may not be able to reach the repository
}

var (
	haproxy = daemon{"haproxy", "haproxy -db -f", nil}
	nginx   = daemon{"nginx", "nginx -e stderr -c", nil}
	squid   = daemon{"squid-openssl", "squid -N -f", []string{"usr/lib/squid/security_file_certgen"}}
)

// proxy puts a peer in the way of a client that knows nothing of it.
func (b *bench) proxy(name string, d daemon, configuration string) *entrant {
	const port = "3129"
	return b.onWebSite(name, func(s *site, e *entrant) error {
		template, err := configurations.ReadFile("peers/" + configuration)
		if err != nil {
			return err
		}
		unpacked := filepath.Join(b.repo, "build/unpacked")
		text := strings.NewReplacer("@DIR@", s.Dir, "@UNPACKED@", unpacked, "@LISTEN@", port, "@HOST@", load.Host,
			"@ORIGIN@", load.Address+":"+load.Port, "@KEY@", load.Key).Replace(string(template))
		if err := s.write(configuration, text); err != nil {
			return err
		}
		if err := s.hide("/dev/shm"); err != nil {
			return err
		}
		args := append(strings.Fields(d.command), s.path(configuration))
		program := filepath.Join(unpacked, "usr/sbin", args[0])
		if _, err := os.Stat(program); err != nil {
			return fmt.Errorf("the package %s is not in build/unpacked; `make bench` puts it there", d.pkg)
		}
		for _, helper := range d.helpers {
			if err := os.WriteFile(s.path(filepath.Base(helper)), []byte(read(filepath.Join(unpacked, helper))), 0o755); err != nil {
				return err
			}
		}
		cmd := s.Command(program, args[1:]...)
		libraries, _ := filepath.Glob(unpacked + "/usr/lib/*-linux-gnu") // the pattern is valid
		cmd.Env = append(cmd.Env, "LD_LIBRARY_PATH="+strings.Join(libraries, ":"))
		complaints, err := s.background(cmd.Cmd, cmd.Start)
		if err != nil {
			return err
		}
		e.processes = func() []int { return listProcesses().tree(cmd.Process.Pid) }
		if err := s.routed(e, "placeholder", "iifname client tcp dport "+load.Port+" redirect to :"+port); err != nil {
			return err
		}
		if err := awaitProxy(cmd, e); err != nil {
			return fmt.Errorf("%w; it says: %s", err, complaints())
		}
		_, err = e.do(load.Order{Op: load.Refused})
		return err
	})
}

func awaitProxy(cmd *lab.Cmd, e *entrant) (err error) {
	_ = lab.Eventually(func() error { // the last failure is in err
		_, err = e.do(load.Order{Op: load.Latency})
		if err == nil || !strings.Contains(err.Error(), "connection refused") || strings.Contains(read(fmt.Sprintf("/proc/%d/stat", cmd.Process.Pid)), ") Z ") {
			return nil
		}
		return err
	})
	return err
}
