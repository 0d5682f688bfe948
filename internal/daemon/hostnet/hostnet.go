// Package hostnet owns what sbxd changes in the host's network for all sandboxes together: the shared nftables table,
// IPv4 forwarding (forwarding.go), a routing rule for replies (rules.go), and a rule that accepts sandboxes' packets in
// the host's other firewalls (firewalls.go). It also finds where forwarding would go round a VPN (routing.go).
//
// That state belongs to a network namespace, in which several installations may meet, and it must last while any
// sandbox runs, with or without a service. So it has one owner at a time, which is whichever process holds the lock
// (lock.go). The owner reconciles the state and publishes what it found (status.go), and the others read that.
package hostnet

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/policy/config"
	"sbxd/nft"
)

// LinkPrefix starts the name of the host's end of each sandbox's link.
const LinkPrefix = "sbxd"

// LinkName returns the name of the link of the sandbox id.
func LinkName(id string) string { return (LinkPrefix + id)[:unix.IFNAMSIZ-1] }

func isSandboxLink(name string) bool { return strings.HasPrefix(name, LinkPrefix) }

// ReconcileEvery is how often each sandbox is to call Reconcile.
const ReconcileEvery = time.Second

// Host is an installation's view of the host's network.
type Host struct {
	RunDir string
	Admin  config.Config
}

// Prepare makes the host ready for a new sandbox, and returns what still drops forwarded packets, if anything does.
// The sandbox's link must exist already, because that is what keeps Release from taking the state away again.
func (h Host) Prepare(conn *nft.Conn) (blockedBy string, err error) {
	asked := time.Now()
	release, err := acquire(lockTimeout)
	if err != nil {
		return "", err
	}
	defer release()
	last, known := readStatus(h.RunDir)
	if known && last.At.After(asked) && last.At.Before(time.Now()) { // the previous owner finished while we waited
		return last.BlockedBy, nil
	}
	return h.reconcile(conn, true)
}

// Reconcile repairs what others have changed, unless another process has just done so or is doing so.
// It returns what drops forwarded packets, if anything does.
func (h Host) Reconcile(conn *nft.Conn) (blockedBy string, err error) {
	last, known := readStatus(h.RunDir)
	generation, err := conn.Generation()
	if err != nil {
		return last.BlockedBy, err
	}
	if known && last.current(generation, time.Now()) && (generation == last.Generation || conn.HasShared()) {
		return last.BlockedBy, nil
	}
	release, err := acquire(0)
	if errors.Is(err, ErrBusy) {
		return last.BlockedBy, nil
	} else if err != nil {
		return last.BlockedBy, err
	}
	defer release()
	if blockedBy, err = h.reconcile(conn, !known); err != nil {
		return last.BlockedBy, err
	}
	return blockedBy, nil
}

// reconcile is for the holder of the lock. With always, it applies our own state even if that looks complete.
func (h Host) reconcile(conn *nft.Conn, always bool) (blockedBy string, err error) {
	generation, err := conn.Generation()
	if err != nil {
		return "", err
	}
	if always || !isReady(conn) {
		if err := h.apply(conn); err != nil {
			return "", err
		}
	}
	began := time.Now()
	found := h.inspectFirewalls()
	if found.Liftable() && h.Admin.ChangeFirewalls {
		found = h.openFirewalls()
	}
	next := status{Generation: generation, Least: shortValidity, Most: longValidity, BlockedBy: found.blockedBy()}
	if found.err != nil {
		next.Least = max(longValidity, 10*time.Since(began)) // a firewall that hangs is asked less often
	} else if found.Legacy {
		next.Most = shortValidity // iptables-legacy has no generation that would show a change
	}
	next.publish(h.RunDir)
	return next.BlockedBy, nil
}

func isReady(conn *nft.Conn) bool {
	router := isRouter()
	return conn.HasShared() && conn.HasNotARouter() != router && (router || len(hostLinks(false)) == 0)
}

// apply installs the shared table and switches forwarding on.
func (h Host) apply(conn *nft.Conn) error {
	router, guarded := isRouter(), conn.HasNotARouter()
	saved, noted := readForwarding(h.RunDir)
	if router {
		os.Remove(forwardingFile(h.RunDir))
	} else if !noted {
		saved = forwarding{V: 1}
		if guarded { // another installation has switched the rest on
			saved.Routed = conn.Routed()
		} else {
			saved.Routed = hostLinks(true)
		}
		if err := saved.write(h.RunDir); err != nil {
			return err
		}
	}
	// The table comes first, or the host would be a router in between.
	if guarded == router || !conn.HasShared() {
		if err := conn.InstallShared(nft.Shared{LinkPrefix: LinkPrefix, NotARouter: !router, Routed: saved.Routed}); err != nil {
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
		if isSandboxLink(link.Name) {
			names = append(names, link.Name)
		}
	}
	return names, err
}

// Release puts forwarding and every firewall back as they were, unless a sandbox of another installation needs them.
// It does not wait long for another owner, and then returns ErrBusy.
func (h Host) Release() error {
	conn, err := nft.Dial()
	if err != nil {
		return nil // without nftables, nothing was set up
	}
	defer conn.Close()
	release, err := acquire(time.Second)
	if err != nil {
		return err
	}
	defer release()
	links, err := sandboxLinks()
	if err != nil {
		return err
	}
	os.Remove(statusFile(h.RunDir))
	if len(links) == 0 {
		if saved, noted := readForwarding(h.RunDir); noted || conn.HasNotARouter() {
			if !noted { // the table is another installation's
				saved.Routed = conn.Routed()
			}
			if err := saved.restore(); err != nil {
				return err
			}
		}
		err = errors.Join(h.firewalls().Withdraw(), conn.RemoveShared(), removeRules())
	}
	if e := os.Remove(forwardingFile(h.RunDir)); !errors.Is(e, fs.ErrNotExist) {
		err = errors.Join(err, e)
	}
	return err
}
