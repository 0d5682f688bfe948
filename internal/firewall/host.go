package firewall

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"sbxd/nft"
)

// The host-wide state is the shared nftables table and IPv4 forwarding. It belongs to the network namespace, where
// several installations may meet, so any supervisor can set it up, and it is taken away once no sandbox's link is left.

const forwardingSwitch = "ipv4/ip_forward"

// forwarding is written to the run directory before we switch forwarding on. It holds what the switch overwrites.
type forwarding struct {
	V               int      `json:"v"`
	AcceptRedirects string   `json:"accept_redirects,omitempty"`
	Routed          []string `json:"routed,omitempty"` // links that forwarded by a setting of their own
}

func forwardingFile(runDir string) string { return filepath.Join(runDir, "forwarding.json") }

func readForwarding(runDir string) (saved forwarding, ours bool) {
	data, err := os.ReadFile(forwardingFile(runDir))
	return saved, err == nil && json.Unmarshal(data, &saved) == nil
}

func readSysctl(name string) string {
	data, _ := os.ReadFile("/proc/sys/net/" + name) // a missing setting reads as empty
	return strings.TrimSpace(string(data))
}

func writeSysctl(name, value string) error {
	if err := os.WriteFile("/proc/sys/net/"+name, []byte(value), 0); err != nil {
		return fmt.Errorf("set a sysctl: %w", err)
	}
	return nil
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

// tendHost sets up or mends the host-wide state. It returns what still drops forwarded traffic, if anything does.
func tendHost(conn *nft.Conn, config Config) (blockedBy string, err error) {
	return "", ensureHost(conn, config.RunDir)
}

func ensureHost(conn *nft.Conn, runDir string) error {
	defer lockHost()()
	saved, ours := readForwarding(runDir)
	off := readSysctl(forwardingSwitch) != "1"
	if off || !ours && conn.HasNotARouter() { // in the second case, another installation switched it on
		saved, ours = forwarding{V: 1}, true
		if off {
			saved.observe()
		}
		data, err := json.Marshal(saved)
		if err == nil {
			err = renameio.WriteFile(forwardingFile(runDir), data, 0o600)
		}
		if err != nil {
			return fmt.Errorf("note the state of forwarding: %w", err)
		}
	}
	if !off && conn.HasShared() {
		return nil
	}
	// The table comes first, or the host would be a router in between.
	if err := conn.InstallShared(nft.Shared{LinkPrefix: linkPrefix, NotARouter: ours, Routed: saved.Routed}); err != nil || !off {
		return err
	}
	return writeSysctl(forwardingSwitch, "1")
}

func (f *forwarding) observe() {
	f.AcceptRedirects = readSysctl("ipv4/conf/all/accept_redirects")
	links, _ := os.ReadDir("/proc/sys/net/ipv4/conf") // it is there, or setting the switch will fail
	for _, link := range links {
		if readSysctl("ipv4/conf/"+link.Name()+"/forwarding") == "1" {
			f.Routed = append(f.Routed, link.Name())
		}
	}
}

func (f *forwarding) restore() error {
	err := writeSysctl(forwardingSwitch, "0")
	if f.AcceptRedirects != "" {
		err = errors.Join(err, writeSysctl("ipv4/conf/all/accept_redirects", f.AcceptRedirects))
	}
	for _, link := range f.Routed {
		if e := writeSysctl("ipv4/conf/"+link+"/forwarding", "1"); !errors.Is(e, fs.ErrNotExist) {
			err = errors.Join(err, e)
		}
	}
	return err
}

// ReleaseHost puts forwarding and the ruleset back as they were, unless a sandbox of another installation needs them.
func ReleaseHost(runDir string) error {
	conn, err := nft.Dial()
	if err != nil {
		return nil // without nftables, nothing was set up
	}
	defer conn.Close()
	defer lockHost()()
	links, err := net.Interfaces()
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(links, func(l net.Interface) bool { return strings.HasPrefix(l.Name, linkPrefix) }) {
		if saved, ours := readForwarding(runDir); ours || conn.HasNotARouter() {
			if err := saved.restore(); err != nil {
				return err
			}
		}
		if err := conn.RemoveShared(); err != nil {
			return err
		}
	}
	if err := os.Remove(forwardingFile(runDir)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
