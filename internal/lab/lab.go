// Package lab is a miniature internet in network namespaces, for tests and for `sbxd verify`.
//
// It has two sides, joined by a veth and by nothing else. On the "host", sbxd runs as an installation of its own,
// with a private /etc. On the "internet", this process serves DNS and the Origin. The machine's network is not touched.
package lab

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"sbxd/creds"
	"sbxd/internal/sys/install"
	"sbxd/internal/sys/thread"
	"sbxd/internal/sys/undo"
)

// The lab's addresses. Every address of Public4, Public6 and Private leads to the Origin.
var (
	Public4  = netip.MustParsePrefix("203.0.113.0/24")
	Public6  = netip.MustParsePrefix("2001:db8::/64")
	Private  = netip.MustParsePrefix("10.99.0.0/24")
	Shared4  = netip.MustParseAddr("203.0.113.10") // where every name is, unless the DNS is told otherwise
	Shared6  = netip.MustParseAddr("2001:db8::10")
	Host4    = netip.MustParseAddr("192.0.2.2")
	Gateway4 = netip.MustParseAddr("192.0.2.1") // also the DNS server
	host6    = netip.MustParseAddr("2001:db8:ffff::2")
	gateway6 = netip.MustParseAddr("2001:db8:ffff::1")
)

// The main thread cannot end, so it must not become the thread that holds a host's namespaces.
func init() { runtime.LockOSThread() }

// CAName is the issuer of the Origin's certificates.
const CAName = "sbxd lab"

// Lab is one such internet.
type Lab struct {
	Dir     string // holds everything on disk
	Project string // where commands start; it has a copy of the binary, for probes
	Paths   install.Paths
	Env     []string // of the commands
	DNS     *DNS
	Origin  *Origin

	binary   string
	internet *os.File
	onHost   chan func()
	steps    undo.Stack

	mu      sync.Mutex
	clients []*Cmd
}

// New builds a lab for the sbxd at binary.
func New(binary string) (_ *Lab, err error) {
	l := &Lab{binary: binary, onHost: make(chan func())}
	resolver := netip.AddrPortFrom(Gateway4, 53)
	ca, err := creds.NewCA(CAName)
	if err != nil {
		return nil, err
	}
	for _, step := range []struct {
		name        string
		do, release func() error
	}{
		{"directory", func() (err error) { l.Dir, err = os.MkdirTemp("", "sbxd-lab-"); return err }, func() error { return os.RemoveAll(l.Dir) }},
		{"files", func() error { return l.writeFiles(ca) }, nil},
		{"internet", func() (err error) { l.internet, err = thread.NewNetwork(); return err }, func() error { return l.internet.Close() }},
		{"host", l.startHost, func() error { close(l.onHost); return nil }},
		{"etc", func() error { return l.OnHost(l.mountEtc) }, nil},
		{"network", l.connect, nil},
		{"DNS", func() error { return l.OnInternet(func() (err error) { l.DNS, err = ServeDNS(resolver); return err }) }, func() error { return l.DNS.Close() }},
		{"origin", func() error { return l.OnInternet(func() (err error) { l.Origin, err = serveOrigin(ca); return err }) }, func() error { return l.Origin.close() }},
	} {
		if err := l.steps.Do(step.name, step.do, step.release); err != nil {
			return nil, errors.Join(fmt.Errorf("build the lab's %s: %w", step.name, err), l.steps.Unwind())
		}
	}
	return l, nil
}

// Close ends what runs in the lab, and removes it.
func (l *Lab) Close() error {
	l.KillClients()
	return errors.Join(l.StopService(), l.steps.Unwind())
}

// CAFile holds the certificate of the Origin's CA.
func (l *Lab) CAFile() string { return filepath.Join(l.Dir, "ca.pem") }

func (l *Lab) writeFiles(ca *creds.CA) (err error) {
	if l.Dir, err = filepath.EvalSymlinks(l.Dir); err != nil {
		return err
	}
	in := func(name string) string { return filepath.Join(l.Dir, name) }
	l.Project, l.Paths = in("project"), install.Paths{Socket: in("run/sbxd.sock"), State: in("state"), Config: in("config")}
	l.Env = append(l.Paths.Env(), "PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", "HOME="+in("home"), "SSL_CERT_FILE="+l.CAFile())
	return errors.Join(os.Chmod(l.Dir, 0o755), os.Mkdir(l.Project, 0o755), os.Mkdir(in("home"), 0o755), os.Mkdir(in("etc"), 0o700),
		os.WriteFile(l.CAFile(), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Certificate().Raw}), 0o644),
		copyFile(l.binary, l.ProbePath()))
}

// ProbePath is where a sandbox of the Project finds the binary.
func (l *Lab) ProbePath() string { return filepath.Join(l.Project, "probe") }

func copyFile(from, to string) error {
	if info, err := os.Stat(from); err == nil && info.Mode().Perm() == 0o755 && os.Link(from, to) == nil {
		return nil
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Chmod(0o755), target.Close())
}

// startHost gives the host's namespaces to one thread. Processes that it starts inherit them.
func (l *Lab) startHost() error {
	ready := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked: the namespaces end with the thread
		err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_FS)
		if err == nil {
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
		}
		if err == nil { // No link can cross a mount, so the machine's own files get into no snapshot.
			err = unix.Mount("/usr", "/usr", "", unix.MS_BIND|unix.MS_REC, "")
		}
		if ready <- err; err != nil {
			return
		}
		for f := range l.onHost {
			f()
		}
	}()
	return <-ready
}

// OnHost runs f in the host's network and mount namespaces. Only one f runs at a time.
func (l *Lab) OnHost(f func() error) error {
	result := make(chan error)
	l.onHost <- func() { result <- f() }
	return <-result
}

// OnInternet runs f in the internet's network namespace.
func (l *Lab) OnInternet(f func() error) error { return thread.InNetwork(l.internet, f) }

func (l *Lab) mountEtc() error {
	dir := filepath.Join(l.Dir, "etc")
	err := errors.Join(unix.Mount("tmpfs", dir, "tmpfs", 0, ""), os.Mkdir(dir+"/upper", 0o755), os.Chmod(dir+"/upper", 0o755),
		os.Mkdir(dir+"/work", 0o700), os.Chdir(dir))
	if err != nil {
		return err
	}
	if err := unix.Mount("overlay", "/etc", "overlay", 0, "lowerdir=/etc,upperdir=upper,workdir=work"); err != nil {
		return fmt.Errorf("mount an overlay (module overlay, CONFIG_OVERLAY_FS): %w", err)
	}
	return errors.Join(os.Chdir("/"), replaceFile("/etc/resolv.conf", "nameserver "+Gateway4.String()+"\n"),
		replaceFile("/etc/hosts", "127.0.0.1 localhost\n"))
}

// WriteHostFile replaces a file in the host's private /etc.
func (l *Lab) WriteHostFile(name, text string) error {
	return l.OnHost(func() error { return replaceFile(filepath.Join("/etc", name), text) })
}

// replaceFile never writes through a symlink, which could lead out of the private /etc.
func replaceFile(path, text string) error {
	return errors.Join(os.WriteFile(path+".new", []byte(text), 0o644), os.Chmod(path+".new", 0o644), os.Rename(path+".new", path))
}
