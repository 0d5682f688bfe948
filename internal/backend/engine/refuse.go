package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/backend/oci"
	"sbxd/internal/sys/install"
	"sbxd/internal/sys/lazy"
	"sbxd/internal/sys/subpath"
)

// The filters are inside the container's own network namespace. So it must be unable to change that, or to leave.

// forbiddenCapabilities reach the filters, the kernel or the host's files.
var forbiddenCapabilities = []string{
	"NET_ADMIN", "SYS_ADMIN", "BPF", "SYS_MODULE", "SYS_RAWIO", "SYS_BOOT", "DAC_READ_SEARCH", "PERFMON", "MAC_ADMIN", "CHECKPOINT_RESTORE",
}

func capabilityName(text string) string { return strings.TrimPrefix(strings.ToUpper(text), "CAP_") }

func capabilitySets(c *specs.LinuxCapabilities) []*[]string {
	if c == nil {
		return nil
	}
	return []*[]string{&c.Bounding, &c.Effective, &c.Permitted, &c.Inheritable, &c.Ambient}
}

// Forbidden returns those of the capabilities that a guarded container must not have, and the further ones given.
func Forbidden(c *specs.LinuxCapabilities, further ...string) (found []string) {
	for _, set := range capabilitySets(c) {
		for _, name := range *set {
			if name := capabilityName(name); slices.Contains(slices.Concat(forbiddenCapabilities, further), name) && !slices.Contains(found, name) {
				found = append(found, name)
			}
		}
	}
	return found
}

func checkCapabilities(c *specs.LinuxCapabilities) error {
	if c == nil {
		return errors.New("it has no list of capabilities, and so might have all; give it one")
	}
	found := Forbidden(c)
	switch {
	case slices.Contains(found, "SYS_MODULE") && slices.Contains(found, "SYS_ADMIN"):
		return errors.New("it is privileged, and so could remove its firewall; leave --privileged and --cap-add ALL out")
	case found != nil:
		return fmt.Errorf("with %s it could get round its firewall; leave that out of --cap-add", strings.Join(found, " and "))
	}
	return nil
}

func checkConfig(config *oci.Config, paths install.Paths) error {
	return cmp.Or(checkCapabilities(config.Process.Capabilities), checkNamespaces(config.Linux.Namespaces), checkDevices(config.Linux),
		checkSysctls(config.Linux), checkMounts(config.Mounts, outOfReach(paths)), checkNameFiles(config))
}

var ofAProcess = lazy.Regexp(`^/proc/\d+/`)

func checkNamespaces(namespaces []specs.LinuxNamespace) error {
	for _, kind := range []struct {
		name       specs.LinuxNamespaceType
		file, flag string
	}{{specs.NetworkNamespace, "net", "--network"}, {specs.PIDNamespace, "pid", "--pid"}, {specs.MountNamespace, "mnt", "the option"}} {
		i := slices.IndexFunc(namespaces, func(n specs.LinuxNamespace) bool { return n.Type == kind.name })
		if i < 0 || sameFile(namespaces[i].Path, "/proc/self/ns/"+kind.file) {
			return fmt.Errorf("it would use the host's %s namespace; leave %s host out", kind.name, kind.flag)
		}
		if path := namespaces[i].Path; ofAProcess().MatchString(path) || path != "" && kind.name != specs.NetworkNamespace {
			return fmt.Errorf("it would share the %s namespace of another container; leave %s container:… out, as well as Compose's service:…", kind.name, kind.flag)
		}
	}
	return nil
}

func sameFile(a, b string) bool {
	first, err1 := os.Stat(a)
	second, err2 := os.Stat(b)
	return err1 == nil && err2 == nil && os.SameFile(first, second)
}

func checkDevices(linux *specs.Linux) error {
	const memoryMajor = 1
	for _, d := range linux.Devices {
		if isMemory := d.Major == memoryMajor && slices.Contains([]int64{1, 2, 4}, d.Minor); d.Type == "b" || isMemory {
			return fmt.Errorf("the device %s leads to the host's files or memory; leave it out", d.Path)
		}
	}
	if linux.Resources == nil {
		return nil
	}
	for _, rule := range linux.Resources.Devices {
		everyMajor := rule.Major == nil || *rule.Major < 0
		if rule.Allow && strings.ContainsAny(rule.Access, "rw") && (rule.Type != "c" || everyMajor) {
			return errors.New("it may open the host's disks; leave --device-cgroup-rule out")
		}
	}
	return nil
}

// checkSysctls matters if the container's root is the host's, who needs no capability to set kernel.core_pattern.
func checkSysctls(linux *specs.Linux) error {
	var st unix.Stat_t
	rootless := unix.Stat("/proc/sys", &st) == nil && st.Uid != 0
	if rootless || len(linux.UIDMappings) > 0 || slices.Contains(linux.ReadonlyPaths, "/proc/sys") {
		return nil
	}
	return errors.New("through /proc/sys it could run a program on the host; leave systempaths=unconfined and unmask out of --security-opt")
}

var engineName = lazy.Regexp(`(?i)\b(docker|dockerd|podman|containerd|crio|buildkitd?|sbxd)\b`)

// outOfReach lists the sockets with which a container could start another, and sbxd's own files.
func outOfReach(paths install.Paths) []string {
	all := []string{
		paths.Socket, paths.Run(), paths.State, paths.Config, "/proc/1", "/proc/sys", "/sys/fs/cgroup", "/run/docker.sock", "/run/podman/podman.sock",
		"/run/containerd/containerd.sock", "/run/systemd/private", "/run/dbus/system_bus_socket",
	}
	sessions, _ := filepath.Glob("/run/user/*") // the pattern is valid
	for _, dir := range append(sessions, os.Getenv("XDG_RUNTIME_DIR")) {
		if dir != "" {
			all = append(all, dir+"/podman/podman.sock", dir+"/docker.sock", dir+"/bus", dir+"/systemd/private")
		}
	}
	sockets, _ := os.ReadFile("/proc/net/unix") // the usual places are left
	for line := range strings.Lines(string(sockets)) {
		if _, path, named := strings.Cut(strings.TrimSpace(line), " /"); named && engineName().MatchString(filepath.Base(path)) {
			all = append(all, "/"+path)
		}
	}
	return all
}

func isBind(m specs.Mount) bool {
	return m.Type == "bind" || slices.Contains(m.Options, "bind") || slices.Contains(m.Options, "rbind")
}

// resolved returns a path without symlinks, or as it is if it is missing.
func resolved(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	return path
}

// hostMounts lists the mounts for the guard, which knows where the keys come from.
func hostMounts(mounts []specs.Mount) (all []api.HostMount) {
	for _, m := range mounts {
		if isBind(m) {
			all = append(all, api.HostMount{Source: api.Bytes(resolved(m.Source)), ReadOnly: slices.Contains(m.Options, "ro")})
		}
	}
	return all
}

func checkMounts(mounts []specs.Mount, forbidden []string) error {
	for i, path := range forbidden {
		forbidden[i] = resolved(path)
	}
	for _, m := range mounts {
		if !isBind(m) {
			continue
		}
		source := resolved(m.Source)
		// A rootless engine cannot mount a new one of these, and shows the host's.
		if (source == "/sys" && m.Destination == source || subpath.Within(source, "/sys/fs/cgroup")) && slices.Contains(m.Options, "ro") {
			continue
		}
		if slices.ContainsFunc(forbidden, func(path string) bool { return subpath.Overlap(source, path) }) || isEngineSocket(source) {
			return fmt.Errorf("the mount of %s leads to an engine's socket, to sbxd or to the host's processes, and so out of the firewall; leave it out", m.Source)
		}
	}
	return nil
}

// checkNameFiles refuses a second way to one of the nameFiles, by which the container could point an allowed name anywhere.
func checkNameFiles(config *oci.Config) error {
	for _, target := range nameFiles {
		file := resolved(config.SourceOf(target))
		if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() { // the guard reads no other
			continue
		}
		for _, m := range config.Mounts {
			if isBind(m) && m.Destination != target && !slices.Contains(m.Options, "ro") && subpath.Within(file, resolved(m.Source)) {
				return fmt.Errorf("it could change its %s through the mount of %s; make that read-only, or keep the file elsewhere", target, m.Source)
			}
		}
	}
	return nil
}

// isEngineSocket knows a socket of any name by the program that listens on it.
func isEngineSocket(path string) bool {
	if info, err := os.Stat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	if err != nil {
		return false
	}
	defer conn.Close()
	peer, _ := api.NewConn(conn.(*net.UnixConn)).Peer() // with no process, there is no name
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", peer.Pid))
	return engineName().Match(name)
}
