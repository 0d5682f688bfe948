package firewall

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/nft"
)

// The host-wide state is the shared nftables table, IPv4 forwarding (forwarding.go) and our accept in other firewalls
// (others.go). It belongs to the network namespace, where several installations may meet, so any supervisor can set it
// up, and it is taken away once no sandbox's link is left.

// round is what the last supervisor to tend the host found. The others take it from the run directory, so the work
// does not grow with the number of sandboxes.
type round struct {
	V          int           `json:"v"`
	At         time.Time     `json:"at"`
	Generation uint32        `json:"generation"` // of the ruleset
	Least      time.Duration `json:"least_ns"`   // how long it holds even if the ruleset changes, as every grant makes it
	Most       time.Duration `json:"most_ns"`
	BlockedBy  string        `json:"blocked_by,omitempty"`
}

const (
	shortRound = repairEvery / 2
	longRound  = 2 * time.Second // routes and sysctls have no generation
	slowRound  = 10 * time.Second
)

func roundFile(runDir string) string { return filepath.Join(runDir, "round.json") }

func lastRound(runDir string) (r round, ok bool) {
	data, err := os.ReadFile(roundFile(runDir))
	return r, err == nil && json.Unmarshal(data, &r) == nil && r.V == 1
}

func (r round) holds(generation uint32) bool {
	age := time.Since(r.At)
	return age >= 0 && (age < r.Least || age < r.Most && generation == r.Generation)
}

// share does not report failure, which only makes the others do the work themselves.
func (r round) share(config Config) {
	r.V, r.At = 1, time.Now()
	data, _ := json.Marshal(r)
	draft := roundFile(config.RunDir) + "." + config.ID
	if os.WriteFile(draft, data, 0o600) != nil || os.Rename(draft, roundFile(config.RunDir)) != nil {
		os.Remove(draft)
	}
}

// tendHost sets up or mends the host-wide state. It returns what still drops forwarded traffic, if anything does.
func tendHost(conn *nft.Conn, config Config) (blockedBy string, err error) {
	last, known := lastRound(config.RunDir)
	generation, err := conn.Generation()
	if err != nil {
		return last.BlockedBy, err
	}
	if known && last.holds(generation) && (generation == last.Generation || conn.HasShared()) {
		return last.BlockedBy, nil
	}
	if !known || !hostIsReady(conn) {
		if err := ensureHost(conn, config.RunDir); err != nil {
			return last.BlockedBy, err
		}
	}
	next := round{Generation: generation, Least: shortRound, Most: longRound}
	others := otherFirewalls{config.RunDir, config.Admin}
	began, found := time.Now(), others.check()
	if found.Liftable() && config.Admin.ChangeFirewalls {
		if last.Least = slowRound; known {
			last.share(config) // firewalld can take seconds, and the others need not queue behind us
		}
		unlock := lockHost()
		found = others.admit()
		unlock()
	}
	if found.err != nil {
		next.Least = max(longRound, 10*time.Since(began)) // a firewall may hang
	} else if found.Legacy {
		next.Most = shortRound
	}
	next.BlockedBy = found.blockedBy()
	next.share(config)
	return next.BlockedBy, nil
}

// lockHost excludes other processes in this network namespace. Any user can take that lock too, so it is not waited
// for long: what it prevents is rare, and the supervisors' next round of repairs mends it.
func lockHost() (unlock func()) {
	namespace, err := os.Open("/proc/self/ns/net")
	if err != nil {
		return func() {}
	}
	for deadline := time.Now().Add(2 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if unix.Flock(int(namespace.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			break
		}
	}
	return func() {
		_ = unix.Flock(int(namespace.Fd()), unix.LOCK_UN) // a child between fork and exec may share the file
		namespace.Close()
	}
}

func hostIsReady(conn *nft.Conn) bool {
	router := hostIsRouter()
	return conn.HasShared() && conn.HasNotARouter() != router && (router || len(hostLinks(false)) == 0)
}

func ensureHost(conn *nft.Conn, runDir string) error {
	defer lockHost()()
	router, guarded := hostIsRouter(), conn.HasNotARouter()
	saved, noted := readForwarding(runDir)
	if router {
		os.Remove(forwardingFile(runDir))
	} else if !noted {
		if saved = (forwarding{V: 1}); !guarded { // or else what we see is another installation's doing
			saved.Routed = hostLinks(true)
		}
		if err := saved.write(runDir); err != nil {
			return err
		}
	}
	// The table comes first, or the host would be a router in between.
	if guarded == router || !conn.HasShared() {
		if err := conn.InstallShared(nft.Shared{LinkPrefix: linkPrefix, NotARouter: !router, Routed: saved.Routed}); err != nil {
			return err
		}
	}
	if router {
		return nil
	}
	off := hostLinks(false)
	if slices.Contains(off, newLinks) { // the first time, or somebody has switched ip_forward on and off, which resets all
		links, err := sandboxLinks()
		if err != nil {
			return err
		}
		off = append(off, links...)
	}
	return setForwarding("1", off...)
}

func sandboxLinks() (names []string, err error) {
	links, err := net.Interfaces()
	for _, link := range links {
		if strings.HasPrefix(link.Name, linkPrefix) {
			names = append(names, link.Name)
		}
	}
	return names, err
}

// ReleaseHost puts forwarding and every firewall back as they were, unless a sandbox of another installation needs them.
func ReleaseHost(runDir string) error {
	conn, err := nft.Dial()
	if err != nil {
		return nil // without nftables, nothing was set up
	}
	defer conn.Close()
	defer lockHost()()
	links, err := sandboxLinks()
	if err != nil {
		return err
	}
	os.Remove(roundFile(runDir))
	if len(links) == 0 {
		if saved, noted := readForwarding(runDir); noted || conn.HasNotARouter() {
			if err := saved.restore(); err != nil {
				return err
			}
		}
		err = errors.Join(otherFirewalls{runDir: runDir}.host().Withdraw(), conn.RemoveShared())
	}
	if e := os.Remove(forwardingFile(runDir)); !errors.Is(e, fs.ErrNotExist) {
		err = errors.Join(err, e)
	}
	return err
}
