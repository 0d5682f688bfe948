package hostnet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
)

// We switch IPv4 forwarding on link by link, and leave net.ipv4.ip_forward to others. So when that is on, somebody else
// wants a router, and we neither drop their packets nor switch it off. And Docker, which makes its FORWARD chain drop
// only if it finds that switch off, does the same whether it starts before us or after.

// newLinks stands for the links that do not exist yet, such as a VPN's.
const newLinks = "default"

func isRouter() bool { return readSysctl("ipv4/ip_forward") == "1" }

func forwardingOf(link string) string { return "ipv4/conf/" + link + "/forwarding" }

// hostLinks lists newLinks and the links that are no sandbox's, if they forward as asked.
func hostLinks(forwarding bool) (links []string) {
	entries, _ := os.ReadDir("/proc/sys/net/ipv4/conf") // it is there, or setting a switch will fail
	for _, entry := range entries {
		if link := entry.Name(); link != "all" && !isSandboxLink(link) && forwarding == (readSysctl(forwardingOf(link)) == "1") {
			links = append(links, link)
		}
	}
	return links
}

// ForwardFrom switches IPv4 forwarding on for a sandbox's link. The setting goes with the link.
func ForwardFrom(link string) error { return setForwarding("1", link) }

// ForwardsIPv6 is not ours to change: switching it on would stop the host from heeding router advertisements.
func ForwardsIPv6() bool { return readSysctl("ipv6/conf/all/forwarding") == "1" }

func setForwarding(value string, links ...string) (err error) {
	for _, link := range links {
		if e := writeSysctl(forwardingOf(link), value); !errors.Is(e, fs.ErrNotExist) { // links come and go
			err = errors.Join(err, e)
		}
	}
	return err
}

// forwarding is written to the run directory before we switch forwarding on.
type forwarding struct {
	V      int      `json:"v"`
	Routed []string `json:"routed,omitempty"` // links that forwarded by a setting of their own
}

func forwardingFile(runDir string) string { return filepath.Join(runDir, "forwarding.json") }

func readForwarding(runDir string) (saved forwarding, noted bool) {
	data, err := os.ReadFile(forwardingFile(runDir))
	return saved, err == nil && json.Unmarshal(data, &saved) == nil
}

func (f forwarding) write(runDir string) error {
	data, err := json.Marshal(f)
	if err == nil {
		err = renameio.WriteFile(forwardingFile(runDir), data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("note the state of forwarding: %w", err)
	}
	return nil
}

func (f forwarding) restore() error {
	if isRouter() {
		return nil
	}
	ours := func() []string {
		return slices.DeleteFunc(hostLinks(true), func(link string) bool { return slices.Contains(f.Routed, link) })
	}
	return errors.Join(setForwarding("0", ours()...), setForwarding("0", ours()...)) // again, for a link that came meanwhile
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
